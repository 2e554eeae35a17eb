"""What a host's login user can see without Docker."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files

from lbforge.config.model import Node
from lbforge.config.paths import HostPaths
from lbforge.hosts.errors import DroppedError
from lbforge.hosts.ssh.client import SshConnection, retry_dropped
from lbforge.hosts.subnets import (
    LastingAddress,
    Subnet,
    parse_ipv6_addresses,
    parse_lasting_addresses,
    parse_subnets,
)

CAP_SYS_RESOURCE = 1 << 24


@dataclass(frozen=True)
class Facts:
    clock_offset: tuple[float, float]
    """The host's clock minus ours lies between these two."""
    has_docker_cli: bool
    docker_socket_exists: bool
    docker_socket_writable: bool
    cluster_id: str | None
    etcd_data: bool | None
    """None where only root can tell."""
    foreign_files: tuple[str, ...]
    free_bytes: int
    listening: frozenset[tuple[str, int]]
    addresses: frozenset[str]
    ipv6_addresses: frozenset[str]
    lasting_ipv6: tuple[LastingAddress, ...]
    ipv6_enabled: bool
    subnets: tuple[Subnet, ...]
    resolved: tuple[str, ...]
    """What `internal_address` resolves to on the host itself."""
    ssh_address: str
    iptables_version: str
    may_raise_limits: bool
    open_files_limit: int | None
    conntrack_tunable: bool
    resolv_conf: str
    """The file with the host's real name servers, which may lie behind systemd-resolved's stub."""
    name_servers: tuple[str, ...] = ()
    mtus: Mapping[str, int] = field(default_factory=dict)
    """Of the interface that has each IPv4 address. Empty on a host without `ip`."""
    swap: tuple[str, ...] = ()
    selinux_enforcing: bool = False
    missing_modules: frozenset[str] = frozenset()
    """Of those that the pod network needs."""
    may_hold_snapshots: bool = False
    """Their directory exists, as on every host that has run etcd, or only root can tell."""

    def has_address(self, address: str) -> bool:
        return address in self.addresses or address in self.ipv6_addresses


@retry_dropped
def gather_facts(ssh: SshConnection, node: Node, paths: HostPaths) -> Facts:
    script = files(__package__).joinpath("facts.sh").read_text()
    arguments = [node.docker_socket, node.internal_address, paths.marker, paths.etcd, paths.kubelet]
    arguments.append(paths.snapshots)
    before = time.time()
    output = ssh.run_script(script, arguments)
    after = time.time()

    seen: defaultdict[str, list[str]] = defaultdict(list)
    for line in output.splitlines():
        key, _, value = line.partition(" ")
        seen[key].append(value)
    if not seen["end"]:
        raise DroppedError(f"{ssh.name}: the connection broke while the host was being examined")

    def first(key: str, default: str = "") -> str:
        return seen[key][0] if seen[key] else default

    clock = int(first("clock"))
    return Facts(
        clock_offset=(clock - after, clock + 1 - before),
        has_docker_cli=bool(seen["docker_cli"]),
        docker_socket_exists="present" in seen["docker_socket"],
        docker_socket_writable="writable" in seen["docker_socket"],
        cluster_id=first("cluster_id") or None,
        etcd_data={"present": True, "hidden": None, "": False}[first("etcd_data")],
        foreign_files=tuple(seen["foreign_file"]),
        free_bytes=int(first("free_kib", "0")) * 1024,
        listening=frozenset(
            (kind, int(port, 16)) for kind in ("tcp", "udp") for port in seen[kind]
        ),
        addresses=frozenset(a for a in seen["address"] if not a.startswith("127.")),
        ipv6_addresses=parse_ipv6_addresses(seen["address6"]),
        lasting_ipv6=parse_lasting_addresses(seen["address6"], seen["route6"]),
        ipv6_enabled=not seen["ipv6"],
        subnets=parse_subnets(seen["route"], seen["route6"]),
        resolved=tuple(dict.fromkeys(seen["resolved"])),
        ssh_address=first("ssh_address"),
        iptables_version=first("iptables"),
        may_raise_limits=bool(int(first("capabilities", "0"), 16) & CAP_SYS_RESOURCE),
        open_files_limit=int(first("open_files")) if first("open_files").isdigit() else None,
        conntrack_tunable=not seen["conntrack"],
        resolv_conf=first("resolv_conf", "/etc/resolv.conf"),
        name_servers=tuple(seen["name_server"]),
        # The first interface with an address is the one that the agent takes.
        mtus={address: int(mtu) for address, mtu in map(str.split, reversed(seen["mtu"]))},
        swap=tuple(seen["swap"]),
        selinux_enforcing=bool(seen["selinux"]),
        missing_modules=frozenset(seen["missing_module"]),
        may_hold_snapshots=bool(seen["snapshots"]),
    )
