"""The lab's cluster: making it, and reading it without lbforge or a process per question."""

import subprocess
from contextlib import closing, suppress
from pathlib import Path

import docker
import yaml

from lbforge.lab import record
from lbforge.lab.layout import ENDPOINT_ADDRESS, FREE_ADDRESSES
from tests.chaos.judge import Container, Node
from tests.chaos.rounds import HOSTS, NEXT_VERSION, SERVERS, WORKERS, Shape
from tests.lab.balancing.clients import outside
from tests.lab.harness import Lab, eventually, is_ready
from tests.lab.membership import CONTROL, WORKER, list_nodes
from tests.lab.observers import api_client, http_client
from tests.lab.workloads import disruption_budget, service, web_deployment

SERVICE_ADDRESS = FREE_ADDRESSES[0]
DOCKER_ERRORS = (OSError, docker.errors.DockerException)


class Cluster(Lab):
    def create(self, shape: Shape) -> None:
        """Also on a lab that is up, whatever an earlier run has left of it."""
        versions = dict.fromkeys((shape.version, *NEXT_VERSION.values()))
        self.lab(
            "up",
            f"--control-planes={len(SERVERS)}",
            f"--workers={len(WORKERS)}",
            *(f"--kubernetes-version={version}" for version in versions),
        )
        self.describe()
        self.set("load_balancer.pools", [{"name": "chaos", "addresses": [SERVICE_ADDRESS]}])
        self.settle(shape)
        spread = {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"app": "web"}},
        }
        balanced = service("web")
        balanced["spec"]["type"] = "LoadBalancer"
        web = web_deployment(self, "web", 2, topologySpreadConstraints=[spread])
        self.apply(web, disruption_budget("web", 1), balanced)
        outside(self, http_client(SERVICE_ADDRESS, 80, seconds=1))

    def ask_for(self, shape: Shape) -> None:
        self.set("kubernetes_version", shape.version)
        list_nodes(self, **{host: CONTROL if host in SERVERS else WORKER for host in shape.hosts})

    def settle(self, shape: Shape) -> None:
        self.ask_for(shape)
        self.lab("heal", *HOSTS)
        self.lab("start", *HOSTS)
        self.lbforge("up", "--yes")
        eventually(self.healthy, 60)

    def is_up(self) -> bool:
        return self.lab("info", status=None).returncode == 0

    def shape(self) -> Shape:
        """As the file has it."""
        document = yaml.safe_load(self.config.read_text())
        hosts = tuple(node["hostname_override"] for node in document["nodes"])
        return Shape(document["kubernetes_version"], hosts)

    def root(self, host: str) -> Path:
        """Not while it boots: until then, its first process has this machine's root."""
        machine = record.Lab.load(self.directory).machine(host)
        if not (machine.is_ready() and (init := machine.init())):
            raise ConnectionError(f"{host} is powered off")
        return Path(f"/proc/{init.pid}/root")

    def docker(self, host: str):
        socket = self.root(host) / "run/docker.sock"
        return closing(docker.APIClient(f"unix://{socket}", version="auto", timeout=20))

    def run_on(self, host: str, script: str) -> str:
        enter = ["nsenter", f"--target={self.root(host).parent.name}", "--mount", "--pid", "--net"]
        command = [*enter, "--root", "--wd", "sh", "-c", script]
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout

    def read_containers(self) -> dict[str, list[Container]]:
        def on(host):
            with self.docker(host) as engine:
                found = engine.containers(all=True)
            return [Container(c["Names"][0].lstrip("/"), c["Id"], c["Command"]) for c in found]

        return {host: on(host) for host in HOSTS}

    def read_nodes(self) -> dict[str, Node]:
        return nodes_in(outside(self, api_client(self, ENDPOINT_ADDRESS, 6443), "/api/v1/nodes"))

    def snapshots(self) -> set[str]:
        return {f.stem for h in SERVERS for f in self.root(h).glob("var/backups/lbforge/*.zip")}

    def dump(self, directory: Path) -> None:
        """What it takes to find out why a round failed."""
        script = """
            ip -brief address; docker ps --all
            for name in $(docker ps --all --format '{{.Names}}'); do
                echo "== $name"; docker logs --timestamps --tail=150 "$name" 2>&1
            done"""
        for host in HOSTS:
            with suppress(OSError, subprocess.TimeoutExpired):
                (directory / f"{host}.log").write_text(self.run_on(host, script))
        listed = self.kubectl("get", "nodes,pods,events", "-Aowide", status=None)
        (directory / "kubernetes.log").write_text(listed)


def nodes_in(listed: dict) -> dict[str, Node]:
    return {
        node["metadata"]["name"]: Node(
            node["status"]["nodeInfo"]["kubeletVersion"].partition("+")[0].partition("-")[0],
            is_ready(node),
            bool(node["spec"].get("unschedulable")),
        )
        for node in listed["items"]
    }
