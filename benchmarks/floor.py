"""The floor: the containers that lbforge made, started with no tool in the way.

Their specs and files are copied from a new cluster. After `lbforge remove` has erased that, the
files are put back and the containers created, untimed. The clock runs from the first start.

Starts go straight to each host's Docker socket, in parallel, with no SSH and no health checks. The
API's clients start when their host's API server is ready (a worker's: any), since they would
otherwise back off. The only objects made are lbforge's roles and bindings: without them the agent
cannot read its Node's pod range, and a Node without a pod network is not Ready. No add-on runs.
"""

import http.client
import json
import shutil
import threading
from contextlib import closing, contextmanager

import docker

from benchmarks.finish import holds
from benchmarks.lab_hosts import disk, operator_tls, with_role
from lbforge.balancer.haproxy import API_PORT
from lbforge.cluster.desired.state import imagine_cluster
from lbforge.config.loader import load_config
from lbforge.parallel import run_each
from lbforge.plan.container import CLUSTER_LABEL
from lbforge.services import apiserver, containerd, etcd, haproxy
from lbforge.services.addons import rbac
from tests.lab.harness import Lab, eventually, run
from tests.lab.observers import enter_network, http_client

FIRST = (etcd.NAME, apiserver.NAME, haproxy.NAME, containerd.NAME)
FILES = "etc/lbforge"


class Floor:
    def __init__(self, lab: Lab) -> None:
        """Copies the cluster that the lab runs now."""
        self._lab, self._kept = lab, lab.directory / "floor"
        self._kept.mkdir()
        cluster = imagine_cluster(load_config(lab.config), None)
        self._rights, self._tls = rbac.objects(cluster), operator_tls(lab)
        self._bodies = {host: self._read_bodies(host) for host in lab.addresses}
        for host in lab.addresses:
            run(["cp", "-a", disk(lab, host) / FILES, self._kept / host])
        shutil.copy(lab.state, self._kept)

    @contextmanager
    def created(self):
        """On hosts that hold no cluster, and hold none afterwards."""
        lab = self._lab
        shutil.copy(self._kept / lab.state.name, lab.state)
        run_each(self._create, lab.addresses)
        yield
        lab.lbforge("remove", "--force")

    def start(self) -> None:
        servers, granted = with_role(self._lab, "controlplane"), threading.Event()
        first_ready = threading.Lock()

        def start_host(host: str) -> None:
            self._start(host, [name for name in FIRST if name in self._bodies[host]])
            if host in servers:
                enter_network(self._lab, None)
                address = self._lab.addresses[host]
                readyz = http_client(address, API_PORT, "/readyz", self._tls)
                eventually(lambda: holds(readyz), interval=0.1)
                if first_ready.acquire(blocking=False):
                    self._grant_rights(address)
                    granted.set()
            assert granted.wait(120)
            self._start(host, [name for name in self._bodies[host] if name not in FIRST])

        run_each(start_host, self._lab.addresses)

    def _grant_rights(self, address: str) -> None:
        server = http.client.HTTPSConnection(address, API_PORT, context=self._tls, timeout=30)
        with closing(server):
            for manifest in self._rights:
                headers = {"Content-Type": "application/json"}
                server.request("POST", _collection(manifest), json.dumps(manifest), headers)
                answer = server.getresponse()
                content = answer.read()
                assert answer.status == 201, content

    def _docker(self, host: str) -> docker.APIClient:
        return docker.APIClient(f"unix:///proc/{self._lab.pid(host)}/root/run/docker.sock", "1.41")

    def _read_bodies(self, host: str) -> dict[str, dict]:
        with self._docker(host) as engine:
            ours = engine.containers(filters={"label": CLUSTER_LABEL})
            return {
                found["Name"].lstrip("/"): found["Config"] | {"HostConfig": found["HostConfig"]}
                for found in map(engine.inspect_container, ours)
            }

    def _create(self, host: str) -> None:
        run(["cp", "-aT", self._kept / host, disk(self._lab, host) / FILES])
        with self._docker(host) as engine:
            for name, body in self._bodies[host].items():
                engine.create_container_from_config(body, name)

    def _start(self, host: str, names: list[str]) -> None:
        with self._docker(host) as engine:
            run_each(engine.start, names)


def _collection(manifest: dict) -> str:
    namespace = manifest["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/apis/{manifest['apiVersion']}{scope}/{manifest['kind'].lower()}s"
