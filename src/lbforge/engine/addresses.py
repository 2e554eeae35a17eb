"""Services' addresses: who holds them, and moving them off a node that is about to be drained."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from lbforge.balancer.layout import LAYOUT_PATH, Layout, decode_layout, in_order
from lbforge.engine.api_wait import wait_on_api
from lbforge.engine.effects import Effects
from lbforge.errors import LbforgeError
from lbforge.hosts.host import Host
from lbforge.kube.client import KubeClient
from lbforge.kube.nodes import is_emptying, mark_draining, nodes_by_name, why_not_ready
from lbforge.waiting import DeadlineError

# Long enough for another agent to be elected first.
HANDOVER_SECONDS = 30


class AddressStatus(NamedTuple):
    address: str
    owner: str
    holders: list[str]


def read_layout(kube: KubeClient) -> Layout:
    """A damaged one is the elected agent's to write anew, and stops no command."""
    stored = kube.find(LAYOUT_PATH)
    with suppress(LbforgeError):
        return decode_layout(stored or {})
    return Layout()


def address_statuses(layout: Layout, hosts: Mapping[str, Host]) -> list[AddressStatus]:
    """The holders are read from the hosts' interfaces."""

    def holders(address: str) -> list[str]:
        forward = layout.forwards.get(address)
        # Under DR, the endpoints have the address too.
        listeners = forward.listeners if forward and forward.method == "DR" else ()
        servers = {server.address for listener in listeners for server in listener.servers}
        return [
            name
            for name, host in hosts.items()
            if host.facts.has_address(address) and not any(map(host.facts.has_address, servers))
        ]

    return [AddressStatus(a, str(layout.owners[a]), holders(a)) for a in in_order(layout.owners)]


def hand_over_addresses(effects: Effects, name: str) -> None:
    """Before a cordoned node is drained. What no other node can serve stays where it is."""
    kube, session = effects.kube, effects.observer.session
    if not effects.want.config.load_balancer.has_addresses:
        return
    mark_draining(kube, name)

    def obstacle() -> str | None:
        layout, nodes = read_layout(kube), nodes_by_name(kube)
        fit = {n for n, node in nodes.items() if not (why_not_ready(node) or is_emptying(node))}
        movable = [a for g in layout.groups if fit & {*g.nodes} - {name} for a in g.addresses]
        if not movable or not (
            host := session.fleet.hosts.get(name) or session.former.hosts.get(name)
        ):
            return None
        host.refresh_facts(session.paths)
        held = [s.address for s in address_statuses(layout, {name: host}) if s.holders]
        if staying := in_order({*held} & {*movable}):
            effects.progress.host(name, f"handing over {len(staying)} address(es)")
        return ", ".join(staying[:5]) or None

    try:
        wait_on_api(obstacle, seconds=HANDOVER_SECONDS, failure=f"{name} kept its addresses")
    except DeadlineError as error:
        effects.progress.warn(
            f"{error.message} ({' '.join(error.details)}); draining it all the same"
        )
