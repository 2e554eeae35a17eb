"""Hosts that have had another cluster, or still have other work."""

import pytest
import yaml

from tests.lab.harness import CTR, eventually, started_lab
from tests.lab.used_hosts import PODMAN, follow_advice, shared_places
from tests.lab.workloads import deployed, pod

EARLIER_LIVES = r"""
    cd /etc/cni/net.d; chmod 700 .; touch 10-calico.conflist "05 it's \$(mine).conf"
    ip link add cni0 up type bridge; ip address add 10.42.0.1/24 dev cni0
    ip link add flannel.1 up type vxlan id 1 dstport 8472
    mkdir -p /etc/kubernetes/ssl /var/lib/rancher/k3s/agent /etc/rancher/rke2 /var/lib/etcd/member
    touch /etc/kubernetes/kubelet.conf /etc/kubernetes/ssl/kube-ca.pem
    mkdir -p /var/lib/k0s/kubelet/pods/old /var/snap/microk8s /var/lib/etcd/default/member
    mkdir -p /srv/kubelet/pods/old/volume; ln -s /srv/kubelet /var/lib/kubelet
    mkdir /srv/volume; echo kept >/srv/volume/file
    mount --bind /srv/volume /var/lib/k0s/kubelet/pods/old
    mount --bind /srv/volume /var/lib/kubelet/pods/old/volume
    ip address add 10.43.9.1/24 dev eth0
    ip route add 10.42.128.0/17 via 198.18.0.1 table 52; ip route add blackhole 10.0.0.0/8
    ip route add 0.0.0.0/1 via 198.18.0.1
    mount --bind /opt /opt; mount -o remount,bind,noexec /opt
    mkdir -p /var/log/pods; mount -t tmpfs -o ro,size=50m none /var/log/pods
    iptables -A INPUT -s 10.0.0.0/8 -j REJECT
    iptables -N KUBE-POD-FW-OLD; iptables -A KUBE-POD-FW-OLD -j REJECT
    iptables -A FORWARD -d 10.42.0.9 -j KUBE-POD-FW-OLD
    iptables -t nat -N CNI-DN-old
    iptables -t nat -A CNI-HOSTPORT-DNAT -p tcp -m comment --comment 'dnat name: "cbr0" id: "0a"' \
        -m multiport --dports 80,443 -j CNI-DN-old
    mkdir -p /etc/NetworkManager; cp /bin/sleep /usr/sbin/NetworkManager
    setsid nohup NetworkManager 1d </dev/null >/dev/null 2>&1 &"""
# No command can say which name server to take instead, or which files may go.
WITHOUT_A_COMMAND = """
    mkdir -p /run/systemd/resolve; echo nameserver 10.43.0.53 >/run/systemd/resolve/resolv.conf
    mkdir /var/lib/lbforge; mount -t tmpfs -o size=8g,nr_inodes=200 none /var/lib/lbforge
    cd /var/lib/lbforge; seq 195 | xargs touch"""
NAMED = (
    "/etc/cni/net.d/10-calico.conflist would give pods another network",
    "/etc/cni/net.d/05 it's $(mine).conf would give",
    "the link cni0 is left",
    "the link flannel.1 is left",
    "the rule for hostPort 80,443 is left",
    "the iptables rules of network policies are left",
    "/etc/kubernetes/kubelet.conf is left from another Kubernetes cluster (kubeadm)",
    "/var/lib/rancher/k3s is left",
    "/etc/rancher/rke2 is left",
    "/var/lib/k0s is left",
    "/var/snap/microk8s is left",
    "/etc/kubernetes/ssl/kube-ca.pem is left",
    "/var/lib/kubelet/pods is left",
    "it runs RKE's containers",
    "/var/lib/etcd holds another cluster's etcd data",
    "the Service range 10.43.0.0/16 overlaps 10.43.9.0/24, the subnet of its eth0",
    "the pod range 10.42.0.0/16 overlaps its route to 10.42.128.0/17",
    "the Service range 10.43.0.0/16 overlaps its route to 10.0.0.0/8",
    "the Service range 10.43.0.0/16 has its name server 10.43.0.53",
    "/opt is mounted noexec",
    "/var/log/pods is mounted read-only",
    "the disk of /var/lib/lbforge/containerd has 4 inodes free",
    "its firewall (iptables) drops TCP port 6443 from pods",
    "its firewall (iptables) drops replies from pods",
    "NetworkManager would manage lbforge0 and lbforge-vxlan",
)


def test_a_used_host_is_told_how_to_join_and_keeps_what_is_its_own(tmp_path):
    with started_lab(tmp_path, "--control-planes=1", "--workers=0") as lab:
        lab.sh("cp1", f"{PODMAN}; echo 'exit 1' | install /dev/stdin /opt/cni/bin/bridge")
        theirs = shared_places(lab, "cp1")
        label = "io.rancher.rke.container.name=kubelet"
        lab.sh("cp1", f"docker create --quiet --name kubelet --label {label} {lab.image} true")
        lab.sh("cp1", WITHOUT_A_COMMAND)
        lab.sh("cp1", EARLIER_LIVES)

        details = lab.json("plan", status=3)["error"]["details"]
        report = "\n".join(details)
        assert [text for text in NAMED if f"cp1: {text}" not in report] == [], report
        assert "podman" not in report
        assert "0.0.0.0/1" not in report
        assert lab.json("up", status=3)["error"]["details"] == details

        follow_advice(lab, details)
        lab.sh("cp1", "rm /run/systemd/resolve/resolv.conf; umount /var/lib/lbforge")
        lab.sh("cp1", "iptables -t nat -X CNI-DN-old; ip route add 10.0.0.0/8 via 198.18.0.1")
        lab.lbforge("up")
        assert lab.sh("cp1", "cat /srv/volume/file") == "kept"
        ports = {"ports": [{"containerPort": 8080, "hostPort": 82}]}
        eventually(lambda: lab.get("serviceaccount", "default"))
        lab.apply(pod(lab, "web", container=ports))
        eventually(lambda: "--dports 82" in lab.sh("cp1", "iptables -t nat -S"))
        assert "10.88." not in lab.kubectl("get", "pods", "--all-namespaces", "--output=wide")
        assert theirs < shared_places(lab, "cp1")

        # Another pod network would find the standard plugins, and containerd would find its own.
        lab.sh("cp1", "test -x /opt/cni/bin/portmap; cp /bin/true /opt/cni/bin/vendor")
        eventually(lambda: lab.sh("cp1", "/opt/lbforge/cni/vendor; echo ran"))
        lab.sh("cp1", "rm /opt/cni/bin/vendor")

        lab.lbforge("remove", "--force")
        assert shared_places(lab, "cp1") == theirs
        assert lab.sh("cp1", "ls -A /var/lib/etcd") == "default"
        assert lab.sh("cp1", "test -L /var/lib/kubelet; ls -A /srv/kubelet") == ""


@pytest.mark.long
def test_neither_a_used_host_nor_a_full_disk_holds_up_a_repair(tmp_path):
    def runs_proxy():
        return lab.sh("w1", "docker inspect --format '{{.State.Running}}' kube-proxy") == "true"

    def images():
        return lab.sh("w1", f"{CTR} images list --quiet")

    with started_lab(tmp_path, "--control-planes=1", "--workers=2") as lab:
        lab.sh("w1", "mkdir /var/lib/lbforge; mount -t tmpfs -o size=1g none /var/lib/lbforge")
        lab.set("services.kubelet.extra_args", {"minimum-image-ttl-duration": "1s"})
        whole = yaml.safe_load(lab.config.read_text())["nodes"]
        lab.set("nodes", whole[:2])
        lab.lbforge("up")

        lab.sh("w2", "ip link add cni0 type bridge; iptables -A INPUT -p udp -j DROP")
        lab.sh("cp1", f"iptables -A INPUT -s {lab.addresses['w2']} -p tcp --dport 6443 -j REJECT")
        lab.set("nodes", whole)
        details = lab.json("plan", status=3)["error"]["details"]
        assert [line.partition(";")[0] for line in details] == [
            "cp1: its firewall (iptables) drops TCP port 6443 from w2",
            "w2: the link cni0 is left from another pod network",
            "w2: its firewall (iptables) drops UDP port 8472 from cp1, w1",
        ]
        lab.sh("w1", "docker stop kube-proxy")
        assert {*details} <= {*lab.json("up", status=1)["error"]["details"]}
        assert runs_proxy()
        assert lab.containers("w2") == {}
        follow_advice(lab, details)
        lab.lbforge("up")

        with deployed(lab, pod(lab, "once", node="w1")):
            ours = {name for name in images().split() if name.startswith("localhost/lbforge/")}
            assert lab.image in images()
        assert len(ours) >= 2
        # An image that a container uses is safe anyway.
        lab.kubectl("cordon", "w1")
        lab.kubectl(
            "delete", "pods", "--namespace=kube-system", "--field-selector=spec.nodeName=w1"
        )
        eventually(lambda: "coredns" not in lab.sh("w1", f"{CTR} containers list"))
        lab.kubectl("uncordon", "w1")
        lab.sh("w1", "cd /var/lib/lbforge; fallocate -l $(df --output=avail . | tail -1)KiB full")
        lab.sh("w1", "truncate -s -80M /var/lib/lbforge/full")
        eventually(lambda: lab.image not in images(), 150)
        lab.sh("w1", "cd /etc/cni/net.d; cp 10-lbforge.conflist 10-calico.conflist")
        lab.sh("w1", "docker stop kube-proxy")
        said = lab.lbforge("up").stderr
        assert "w1: the disk of /var/lib/lbforge/containerd has 0.1 GiB free" in said
        assert "w1: /etc/cni/net.d/10-calico.conflist would give pods another network" in said
        assert runs_proxy()
        assert ours <= {*images().split()}
