"""One pass that makes this host's pod network match the Node list."""

import logging
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from lbforge.agent.health import Health
from lbforge.agent.network import cni, links, routes
from lbforge.agent.network.firewall import ensure_firewall
from lbforge.agent.network.monitor import KernelMonitor
from lbforge.agent.network.sysctls import ensure_sysctls
from lbforge.agent.network.topology import Node, Peer, Topology, topology_of
from lbforge.agent.settings import NetworkSettings
from lbforge.errors import LbforgeError

log = logging.getLogger(__name__)


class PodNetwork:
    def __init__(self, settings: NetworkSettings) -> None:
        self._settings = settings
        self._netlink = IPRoute()
        self._monitor = KernelMonitor()
        self._tunnel: int | None = None
        self._mtu = 0
        self._nodes: list[Node] = []
        self._topology = Topology(None, (), {})
        self._routed: tuple[IPv4Network, tuple[Peer, ...]] | None = None

    def reconcile(self, nodes: Iterable[Node]) -> Health:
        settings, name = self._settings, self._settings.node_name
        if (nodes := list(nodes)) != self._nodes:
            self._nodes = nodes
            self._topology = topology_of(nodes, name, settings.node_ip, settings.cluster_cidr)
        topology = self._topology
        failures = [
            *_attempt("sysctls", ensure_sysctls()),
            *_attempt("firewall", ensure_firewall(settings)),
        ]
        if topology.pod_cidr is None:
            why = topology.skipped.get(name, "is not registered yet")
            failures.append(LbforgeError(f"Node {name} {why}"))
        else:
            failures += _attempt("routing", self._route(topology.pod_cidr, topology.peers))
            # The conflist turns the Node Ready, so it waits until pods here would work.
            if all(isinstance(failure, routes.PeerError) for failure in failures):
                conflist = cni.ensure_conflist(settings.cni_conf_dir, topology.pod_cidr, self._mtu)
                failures += _attempt("CNI configuration", conflist)
        return _health(failures, [f"Node {node} {why}" for node, why in topology.skipped.items()])

    def _route(self, pod_cidr: IPv4Network, peers: tuple[Peer, ...]) -> Iterator[str]:
        if not self._monitor.changed(self._tunnel) and self._routed == (pod_cidr, peers):
            return
        self._routed = None
        netlink, settings = self._netlink, self._settings
        uplink = links.find_uplink(netlink, settings.node_ip)
        self._mtu = links.pod_mtu(settings, uplink)
        if settings.backend == "vxlan":
            self._tunnel = yield from links.ensure_tunnel(netlink, settings, uplink, pod_cidr)
            yield from routes.ensure_tunnel_routes(netlink, peers, self._tunnel)
        else:
            yield from links.remove_link(netlink, links.TUNNEL)
            yield from routes.ensure_direct_routes(netlink, peers, uplink)
        self._routed = (pod_cidr, peers)


class NoNetwork:
    """Makes way for the user's own network plugin."""

    def __init__(self, cni_conf_dir: Path) -> None:
        self._cni_conf_dir = cni_conf_dir

    def reconcile(self, nodes: Iterable[Node]) -> Health:
        return _health(_attempt("CNI configuration", cni.remove_conflist(self._cni_conf_dir)), [])


def _attempt(what: str, changes: Iterator[str]) -> list[LbforgeError]:
    """Runs a step, logging its changes, and returns its failure so that the next can go on."""
    try:
        for change in changes:
            log.info("%s", change)
    except LbforgeError as error:
        return [error]
    except (OSError, NetlinkError) as error:
        return [LbforgeError(f"{what}: {error}")]
    return []


def _health(failures: list[LbforgeError], notes: list[str]) -> Health:
    if failures:
        return Health(False, "; ".join(map(str, failures)))
    return Health(True, "; ".join(["ok", *notes]))
