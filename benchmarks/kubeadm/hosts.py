"""Making a lab's hosts fit for kubeadm, and clean again. None of it is timed.

kubeadm finds containerd running, its images unpacked, a static pod network in place, SSH sessions
open, and an HAProxy on the first worker that checks the API servers as often as lbforge's do.
"""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from ipaddress import ip_network
from pathlib import Path

from benchmarks.kubeadm import kit
from benchmarks.kubeadm.kit import HOME, IMAGES, SOCKET
from benchmarks.lab_hosts import disk, with_role
from benchmarks.ssh import ssh_command
from lbforge.agent.network.cni import render_conflist
from lbforge.balancer.haproxy import API_PORT, DEFAULTS
from lbforge.config.paths import CNI_CONFIG, PROGRAMS
from lbforge.parallel import run_each
from lbforge.services.parts.host_namespace import payload_of
from tests.lab.harness import Lab, eventually, run

POD_RANGE = ip_network("10.42.0.0/16")
_CTR = f"ctr --address={SOCKET} --namespace=k8s.io"
_LEFT_BEHIND = (
    *(HOME, PROGRAMS, "/etc/cni", "/etc/kubernetes", "/root/.kube", "/var/lib/cni"),
    *("/var/lib/etcd", "/var/lib/kubelet", "/var/log/containers", "/var/log/pods"),
)


class Hosts:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.servers, self.workers = with_role(lab, "controlplane"), with_role(lab, "worker")
        self.endpoint = lab.addresses[self.workers[0]]
        self._kit = lab.directory / "kubeadm"
        kit.write_kit(self._kit)
        for host in lab.addresses:
            keys = self.file(host, "/root/.ssh/authorized_keys")
            keys.parent.mkdir(mode=0o700, exist_ok=True)
            shutil.copy(f"{lab.info['ssh_key_path']}.pub", keys)
        run_each(lambda step: step(), [self._unpack_images, self._load_balancer_image])

    def file(self, host: str, path: str) -> Path:
        return disk(self.lab, host) / path.lstrip("/")

    def ssh(self, host: str, script: str, stdin: str = "") -> str:
        settings = (
            f"set -e; export PATH={HOME}/bin:{HOME}/payload/bin:$PATH"
            " KUBECONFIG=/etc/kubernetes/admin.conf"
        )
        return run([*self._ssh_command(host), f"{settings}\n{script}"], input=stdin).stdout

    @contextmanager
    def prepared(self):
        """On hosts that hold no cluster, and hold none afterwards."""
        hosts = self.lab.addresses
        with ExitStack() as sessions:
            for host in hosts:
                master = sessions.enter_context(
                    subprocess.Popen(self._ssh_command(host, "-M", "-N"), stdin=subprocess.DEVNULL)
                )
                sessions.callback(master.terminate)
            run_each(self._prepare, hosts)
            self._start_balancer()
            yield
        # `kubeadm reset` would leave the network's links and rules.
        self.lab.lab("stop", *hosts)
        run_each(self._erase, hosts)
        self.lab.lab("start", *hosts)

    def _ssh_command(self, host: str, *options: str) -> list[str]:
        shared = f"-oControlPath={self.lab.directory / host}.ssh"
        return ssh_command(self.lab, host, shared, *options, user="root")

    def _unpack_images(self) -> None:
        """Once, on one host. containerd's store then goes to every host as a part of the kit."""
        host = self.servers[0]
        self._start_containerd(host)
        kit.write_pod_images(self._kit, self.file(host, f"{HOME}/images"))
        self.ssh(
            host,
            f"for archive in {HOME}/images/*; do {_CTR} images import $archive; done\n"
            "systemctl stop containerd",
        )
        self.file(host, f"{HOME}/containerd").rename(self._kit / "containerd")
        self._erase(host)

    def _load_balancer_image(self) -> None:
        kit.write_balancer_image(self.file(self.workers[0], "/root/balancer.tar"))
        self.ssh(self.workers[0], "docker load --input balancer.tar; rm balancer.tar")

    def _start_containerd(self, host: str) -> None:
        home = self.file(host, HOME)
        run(["cp", "--archive", "--link", self._kit, home])
        # These alone are written to in place.
        for database in self._kit.glob("containerd/*/*.db"):
            run(["cp", "--remove-destination", database, home / database.relative_to(self._kit)])
        # The runtime's programs look for their libraries there.
        libraries = f"{PROGRAMS}/{payload_of(IMAGES['runtime'])}"
        self.ssh(
            host,
            f"mkdir -p {PROGRAMS}; ln -s {HOME}/payload {libraries}\nsystemctl start containerd",
        )
        eventually(lambda: self.ssh(host, f"{_CTR} version"), 30)

    def _prepare(self, host: str) -> None:
        addresses = self.lab.addresses
        ranges = dict(zip(addresses, POD_RANGE.subnets(new_prefix=24), strict=False))
        routes = (f"ip route add {ranges[h]} via {addresses[h]}" for h in addresses if h != host)
        script = [
            f"mkdir -p {CNI_CONFIG}; cat > {CNI_CONFIG}/10-static.conflist",
            "iptables --policy FORWARD ACCEPT",  # Docker has set DROP.
            *routes,
        ]
        self.ssh(host, "\n".join(script), render_conflist([ranges[host]], 1500))
        self._start_containerd(host)

    def _start_balancer(self) -> None:
        servers = (f"    server {n} {self.lab.addresses[n]}:{API_PORT}\n" for n in self.servers)
        configuration = f"""\
{DEFAULTS}
listen kube-api from api
    bind {self.endpoint}:{API_PORT}
    balance leastconn
    option httpchk GET /readyz
    default-server check check-ssl verify none inter 1s fastinter 250ms fall 2 rise 2
{"".join(servers)}"""
        self.ssh(
            self.workers[0],
            f"cat > {HOME}/haproxy.cfg\n"
            f"docker run --detach --rm --network=host --volume={HOME}/haproxy.cfg:/haproxy.cfg:ro"
            f" {IMAGES['balancer']} haproxy -db -n 4000 -f /haproxy.cfg",
            configuration,
        )

    def _erase(self, host: str) -> None:
        run(["rm", "-rf", "--one-file-system", *(self.file(host, path) for path in _LEFT_BEHIND)])
