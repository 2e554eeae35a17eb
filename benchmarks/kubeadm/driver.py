"""kubeadm over SSH, by its documented procedure, with no pause and no wait that it does not need.

Create: `init`, then the other control-plane hosts in turn (etcd takes one learner at a time), with
the workers and CoreDNS alongside.

Upgrade: on each control-plane host in turn `upgrade apply` or `upgrade node`, a drain, the new
kubelet and an uncordon; then the same on all workers at once. lbforge too drains every node for a
new minor. Nothing waits for a Node to be Ready before the next one starts.

etcd and CoreDNS keep their versions, and CoreDNS runs on workers only, as under lbforge with
conda-forge's programs. All else is kubeadm's default: no audit log, no encryption of Secrets, and
no delay before an API server stops.
"""

import copy
import json
import re
import time
from functools import partial

import yaml

from benchmarks.kubeadm.hosts import POD_RANGE, Hosts
from benchmarks.kubeadm.kit import HOME, SOCKET, VERSIONS
from lbforge.balancer.haproxy import API_PORT
from lbforge.parallel import run_each
from tests.lab.harness import NEW, OLD, eventually, is_ready

# It knows only some kernels, and its list of modules is not what decides whether pods run.
_UNCHECKED = "--ignore-preflight-errors=SystemVerification"
_CONFIG = f"{HOME}/kubeadm.yaml"


class Kubeadm:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts, self._first = hosts, hosts.servers[0]
        self.lab = copy.copy(hosts.lab)
        """The lab, with this cluster's kubeconfig."""
        self.lab.kubeconfig = hosts.file(self._first, "/etc/kubernetes/admin.conf")

    def create(self) -> dict[str, float]:
        """Returns the seconds from its start to the start of each step."""
        self._begin()
        init = f"kubeadm init --config={_CONFIG} --upload-certs --skip-phases=addon/coredns"
        said = self._step(
            self._first, "init", f"cat > {_CONFIG}; {init} {_UNCHECKED}", self._configuration()
        )
        token, ca, key = (
            re.search(rf"--{flag} \S+", said)[0]
            for flag in ("token", "discovery-token-ca-cert-hash", "certificate-key")
        )
        join = (
            f"kubeadm join {self._hosts.endpoint}:{API_PORT} {token} {ca}"
            f" --cri-socket=unix://{SOCKET} {_UNCHECKED}"
        )

        def join_servers() -> None:
            for host in self._hosts.servers[1:]:
                self._step(host, "join", f"{join} --control-plane {key}")

        workers = (partial(self._step, host, "join", join) for host in self._hosts.workers)
        run_each(lambda work: work(), [join_servers, self._add_coredns, *workers])
        return self._steps

    def upgrade(self) -> dict[str, float]:
        """Returns the seconds from its start to the start of each step."""
        self._begin()
        for host in self._hosts.servers:
            self._upgrade(host)
        run_each(self._upgrade, self._hosts.workers)
        return self._steps

    def wait_for_pods(self) -> None:
        def all_ready() -> bool:
            listed = self._hosts.ssh(self._first, "kubectl get pods --all-namespaces --output=json")
            pods = json.loads(listed)["items"]
            assert not [pod["metadata"]["name"] for pod in pods if not is_ready(pod)]
            return True

        eventually(all_ready, interval=1)

    def _begin(self) -> None:
        self._steps, self._start = {}, time.monotonic()

    def _step(self, host: str, title: str, script: str, stdin: str = "") -> str:
        self._steps[f"{host}: {title}"] = time.monotonic() - self._start
        return self._hosts.ssh(host, script, stdin)

    def _upgrade(self, host: str) -> None:
        verb = f"apply {NEW} --yes" if host == self._first else "node"
        self._step(
            host,
            f"upgrade {verb}",
            f"ln -sf kubeadm-{NEW} {HOME}/bin/kubeadm\n"
            # A worker has no admin.conf, and kubeadm finds the right file by itself.
            f"env -u KUBECONFIG kubeadm upgrade {verb} --etcd-upgrade=false"
            f" --skip-phases=addon/coredns {_UNCHECKED}",
        )
        self._step(self._first, f"drain {host}", f"kubectl drain {host} --ignore-daemonsets")
        self._step(
            host,
            "new kubelet",
            f"ln -sf kubelet-{NEW} {HOME}/bin/kubelet; systemctl restart kubelet",
        )
        self._step(self._first, f"uncordon {host}", f"kubectl uncordon {host}")

    def _add_coredns(self) -> None:
        printing = f"kubeadm init phase addon coredns --config={_CONFIG} --print-manifest"
        manifests = self._step(self._first, "CoreDNS", printing)
        # The `disable` options of its cache are newer than conda-forge's CoreDNS.
        objects = list(filter(None, yaml.safe_load_all(re.sub(r" +disable .*\n", "", manifests))))
        (deployment,) = (found["spec"] for found in objects if found["kind"] == "Deployment")
        deployment["replicas"] = min(2, len(self._hosts.workers))
        del deployment["template"]["spec"]["tolerations"]
        self._hosts.ssh(self._first, "kubectl create --filename=-", yaml.safe_dump_all(objects))

    def _configuration(self) -> str:
        kubeadm = "kubeadm.k8s.io/v1beta4"
        return f"""\
apiVersion: {kubeadm}
kind: InitConfiguration
nodeRegistration: {{criSocket: "unix://{SOCKET}"}}
---
apiVersion: {kubeadm}
kind: ClusterConfiguration
kubernetesVersion: {OLD}
controlPlaneEndpoint: {self._hosts.endpoint}:{API_PORT}
networking: {{podSubnet: {POD_RANGE}}}
etcd: {{local: {{imageTag: {VERSIONS.etcd}-0}}}}
dns: {{imageTag: v{VERSIONS.coredns}}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failSwapOn: false
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {{maxPerCore: 0}}
"""
