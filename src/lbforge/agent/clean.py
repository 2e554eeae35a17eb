"""Removes the links, routes and firewall rules that a cluster leaves on a host."""

import re
from collections.abc import Iterator
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError
from pyroute2.nftables.main import NFTables

from lbforge.agent.commands import run_command
from lbforge.agent.network.cni import BRIDGE
from lbforge.agent.network.firewall import CHAIN_PREFIX, restore
from lbforge.agent.network.guard import GUARD_TABLE
from lbforge.agent.network.links import TUNNEL, remove_link
from lbforge.agent.network.routes import remove_routes
from lbforge.balancer.forwarding import RULES_TABLE
from lbforge.balancer.keepalived import ADVERTS_TABLE, HANDOVER_TABLE
from lbforge.errors import LbforgeError

LINKS = (TUNNEL, BRIDGE, "kube-ipvs0")
CHAIN_PREFIXES = (CHAIN_PREFIX, "KUBE-", "CNI-HOSTPORT-", "CNI-DN-")
NFT_TABLES = ("kube-proxy", "cni_hostport", HANDOVER_TABLE, ADVERTS_TABLE, GUARD_TABLE, RULES_TABLE)
NFT_FAMILIES = {"inet": 1, "ip": 2, "ip6": 10}

_JUMP = re.compile(r"-A (?P<chain>\S+) (.* )?-[jg] (?P<target>\S+)")


def clean() -> Iterator[str]:
    """Yields each change. A step that fails does not keep the others from running."""
    steps = {"links and routes": _clean_links(), "iptables": _clean_iptables("iptables")}
    if Path("/proc/net/if_inet6").exists():
        steps["ip6tables"] = _clean_iptables("ip6tables")
    steps["nftables"] = _clean_nftables()
    failures = []
    for name, changes in steps.items():
        try:
            yield from changes
        except (LbforgeError, OSError, NetlinkError) as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise LbforgeError("could not remove all of the cluster's network:", details=failures)


def removals(saved: str) -> dict[str, list[str]]:
    """From iptables-save's output, the commands that remove the cluster's chains, by table."""
    commands = {}
    for section in re.split(r"^\*", saved, flags=re.MULTILINE)[1:]:
        table, *lines = (line.strip() for line in section.splitlines())
        declared = [line[1:].split()[0] for line in lines if line.startswith(":")]
        chains = [chain for chain in declared if chain.startswith(CHAIN_PREFIXES)]
        jumps_in = [
            f"-D{jump.string[2:]}"
            for jump in map(_JUMP.fullmatch, lines)
            if jump
            and jump["target"].startswith(CHAIN_PREFIXES)
            and not jump["chain"].startswith(CHAIN_PREFIXES)
        ]
        if chains:
            flushes = [f":{chain} - [0:0]" for chain in chains]
            commands[table] = [*flushes, *jumps_in, *(f"-X {chain}" for chain in chains)]
    return commands


def _clean_links() -> Iterator[str]:
    with IPRoute() as netlink:
        yield from remove_routes(netlink)
        for name in LINKS:
            yield from remove_link(netlink, name)


def _clean_iptables(program: str) -> Iterator[str]:
    for table, commands in removals(run_command(f"{program}-save")).items():
        restore(program, table, commands)
        yield f"removed the cluster's {program} chains from table {table}"


def _clean_nftables() -> Iterator[str]:
    for family, number in NFT_FAMILIES.items():
        try:
            with NFTables(nfgen_family=number) as nftables:
                tables = [table.get_attr("NFTA_TABLE_NAME") for table in nftables.get_tables()]
        except (OSError, NetlinkError):
            return  # A kernel without nftables has no such tables.
        for name in sorted(set(tables).intersection(NFT_TABLES)):
            with NFTables(nfgen_family=number) as nftables:
                nftables.table("del", name=name)
            yield f"removed nftables table {family} {name}"
