"""Hosts in memory, for faults that the lab cannot make on cue."""

import itertools
from contextlib import nullcontext
from copy import deepcopy
from ipaddress import ip_network

from docker.errors import NotFound

from lbforge.hosts.docker.containers import NameTakenError
from lbforge.hosts.errors import UnreachableError
from lbforge.hosts.facts import Facts
from lbforge.hosts.host import Host
from lbforge.hosts.subnets import Subnet
from lbforge.plan.container import CLUSTER_LABEL, VERSION_LABEL

_numbers = itertools.count(1)


class Machine:
    """A process with the flag --crash crashes; a kubelet with --mute never reports."""

    def __init__(self, name, world):
        self.name, self.world = name, world
        self.by_name, self.files = {}, {}
        self.powered = True
        self.etcd_data = self.set_aside = None
        self.etcd_log = b""

    def serves(self, process):
        found = self.by_name.get(process)
        return self.powered and found is not None and found["State"]["Status"] == "running"

    def ours(self):
        return {n: c for n, c in self.by_name.items() if CLUSTER_LABEL in c["Config"]["Labels"]}

    def version(self, process):
        return self.by_name[process]["Config"]["Labels"][VERSION_LABEL]

    def _find(self, key):
        for name, container in self.by_name.items():
            if key in (name, container["Id"]):
                return name, container
        raise NotFound(key)

    def containers(self, all):
        return [
            {"Names": [f"/{name}"], "Id": c["Id"], "Labels": c["Config"]["Labels"]}
            for name, c in self.by_name.items()
        ]

    def inspect_container(self, key):
        container = self._find(key)[1]
        container["RestartCount"] += container["State"]["Status"] == "restarting"
        return deepcopy(container)

    def inspect_at_once(self, ids):
        return {}

    def create_container_from_config(self, body, name):
        if name in self.by_name:
            raise NameTakenError(name)
        config = deepcopy(body)
        self.by_name[name] = {
            "Id": f"{name}#{next(_numbers)}",
            "Image": body["Image"],
            "HostConfig": {"CpuShares": 0, **config.pop("HostConfig")},
            "Config": config,
            "RestartCount": 0,
            "State": {"Status": "created", "Paused": False},
        }
        return self.by_name[name]

    def start(self, key):
        name, container = self._find(key)
        command = " ".join(container["Config"].get("Cmd", ()))
        second = next(_numbers)
        now = f"2026-01-01T{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}"
        status = "restarting" if "--crash" in command else "running"
        if name == "etcd" and status == "running":
            status = status if self.world.etcd.boots(self, command.split()) else "restarting"
        if name.startswith("lbforge-task-"):
            self._run_task(container["Config"]["Entrypoint"])
        container["State"] |= {"Status": status, "StartedAt": f"{now}.5Z"}
        if name == "kubelet" and status == "running" and "--mute" not in command:
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{now}Z"}
            report = {"conditions": [ready], "nodeInfo": {"kubeletVersion": self.version(name)}}
            self.world.api.set_node(self.name, {"status": report})

    def _run_task(self, command):
        if "rename" in command:
            for path in [path for path in self.files if path.endswith(".new")]:
                self.files[path.removesuffix(".new")] = self.files.pop(path)
        if "/mnt/etcd/member" in command or ("erase" in command and "/var/lib/etcd" in command):
            self.etcd_data = None
        if any(word.startswith("corrupt-") for word in command):
            self.set_aside, self.etcd_data = self.etcd_data, None
        if any("mv restoring/member" in word for word in command):
            self.etcd_data = None  # The restored members found a cluster of their own.
            self.world.etcd.members.clear()
        doomed = [f"{w.removeprefix('/mnt/files/')}/" for w in command if "/mnt/files/" in w]
        doomed += [""] * ("erase" in command)
        self.files = {p: f for p, f in self.files.items() if not p.startswith(tuple(doomed))}

    def ask_etcd(self, call, request):
        return self.world.etcd.answer(self, call, request)

    def images(self):
        return []

    def stop(self, key, timeout=None):
        self._find(key)[1]["State"]["Status"] = "exited"

    def rename(self, key, name):
        assert name not in self.by_name
        self.by_name[name] = self.by_name.pop(self._find(key)[0])

    def remove_container(self, key, force=True):
        del self.by_name[self._find(key)[0]]

    def update_container(self, key, cpu_shares):
        self._find(key)[1]["HostConfig"]["CpuShares"] = cpu_shares

    def probe(self, process):
        etcd = self.world.etcd
        if process == "etcd" and not (self.etcd_data in etcd.members and etcd.has_quorum()):
            return "no quorum"
        return None if self.serves(process) else "no answer"

    def write(self, tree):
        self.files |= tree

    def read(self):
        return dict(self.files)

    def put_archive(self, key, path, data):
        self._find(key)

    def logs(self, key, tail):
        if key == "etcd":
            return self.etcd_log
        if "status" in self._find(key)[1]["Config"]["Entrypoint"]:
            return b'{"hash":1,"revision":7,"totalKey":3}\n'
        return b"Error: unknown flag: --crash\n"

    def wait(self, key, timeout):
        return {"StatusCode": 0}

    def exec_create(self, key, command):
        return {"Id": key}

    def exec_start(self, key, detach):
        pass

    def get(self, url, timeout):
        pass


class Remote:
    """One run's view of a machine or of the API. `gate` sees each call first, and may raise."""

    base_url, width = "", 4

    def __init__(self, target, gate):
        self._target, self._gate = target, gate

    def doing(self, action):
        return nullcontext()

    def __getattr__(self, method):
        function = getattr(self._target, method)

        def call(*arguments, **options):
            with self._gate(self._target, method, arguments):
                if not getattr(self._target, "powered", True):
                    raise UnreachableError(f"{self._target.name}: no answer")
                return function(*arguments, **options)

        return call


def as_host(node, machine, gate):
    facts = Facts(
        clock_offset=(0, 1),
        has_docker_cli=True,
        docker_socket_exists=True,
        docker_socket_writable=True,
        cluster_id=machine.files.get("cluster-id", (b"",))[0].decode().strip() or None,
        etcd_data=machine.etcd_data is not None,
        foreign_files=(),
        free_bytes=1 << 40,
        listening=frozenset(),
        addresses=frozenset({node.address}),
        ipv6_addresses=frozenset(),
        lasting_ipv6=(),
        ipv6_enabled=True,
        subnets=(Subnet("eth0", ip_network("192.0.2.0/24")),),
        resolved=(),
        ssh_address=node.address,
        iptables_version="",
        may_raise_limits=True,
        open_files_limit=None,
        conntrack_tunable=True,
        resolv_conf="/etc/resolv.conf",
    )
    host = Host(node, None, facts, Remote(machine, gate), {"Architecture": "x86_64"})
    host.refresh_facts = lambda paths: None
    return host
