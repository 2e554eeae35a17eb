"""Asking etcd who its members are, and which of them are well."""

from collections.abc import Mapping
from dataclasses import dataclass

from lbforge.cluster.run import Run
from lbforge.config.model import Role
from lbforge.errors import LbforgeError, RefusedError
from lbforge.etcd.members import Peer, list_peers
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each, meanwhile
from lbforge.services import etcd


class NoQuorumError(RefusedError):
    """No member that can be reached is in touch with a majority."""


@dataclass(frozen=True)
class Quorum:
    peers: Mapping[str, Peer]
    """By host."""
    strangers: tuple[Peer, ...]
    """Those on no etcd host of the state or the file."""
    healthy: Mapping[str, Host]
    """The hosts of the voting members that answer. Those that stay come first."""

    @property
    def voters(self) -> list[str]:
        return [name for name, peer in self.peers.items() if not peer.learner]


def reachable(run: Run) -> dict[str, Host]:
    return run.hosts | run.session.former.hosts


def read_quorum(run: Run) -> Quorum:
    def ask(host: Host) -> tuple[Peer, ...]:
        peers = meanwhile(lambda: list_peers(run.access.etcd(host)))
        if ailment := run.access.ailment(host, etcd.PROBE):
            raise LbforgeError(f"{host.name}: {ailment}")
        return peers.result()

    names = {h.ip: name for name, h in run.state.hosts.items() if Role.ETCD in h.roles}
    staying = {member.name for member in run.cluster.etcd_members}
    hosts = [host for name, host in reachable(run).items() if name in names.values()]
    hosts.sort(key=lambda host: host.name not in staying)
    answers = dict(zip((host.name for host in hosts), attempt_each(ask, hosts), strict=True))
    lists = {name: found for name, found in answers.items() if isinstance(found, tuple)}
    if not lists:
        raise NoQuorumError(
            "etcd has no quorum, so its members cannot change:",
            details=map(str, answers.values()),
            hint="bring a majority of the members back, with their data, or restore a snapshot",
        )
    if len({frozenset(peer.id for peer in found) for found in lists.values()}) > 1:
        raise RefusedError(
            "the etcd hosts are not all in the same etcd cluster:",
            details=[f"{n} lists {', '.join(p.ip for p in found)}" for n, found in lists.items()],
            hint="on the host that has started afresh, remove the etcd container and its data",
        )
    listed = next(iter(lists.values()))
    peers = {names[peer.ip]: peer for peer in listed if peer.ip in names}
    voting = lists.keys() & {name for name, peer in peers.items() if not peer.learner}
    return Quorum(
        peers,
        tuple(peer for peer in listed if peer.ip not in names),
        {host.name: host for host in hosts if host.name in voting},
    )
