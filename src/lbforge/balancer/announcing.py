"""keepalived's VRRP configuration for one node's share of the load-balanced addresses."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from lbforge.balancer.keepalived import NOBODY, host_prefix
from lbforge.balancer.layout import Group, Layout, in_order

# Far apart, so that two standbys never take over at the same moment.
PRIORITIES = (200, 140, 80, 20)
# Each term adds one, so that a new holder outranks an old one that has not heard of it.
TERMS = 55

_GLOBALS = """\
global_defs {
    vrrp_version 3
    max_auto_priority -1
    vrrp_garp_master_repeat 2
    vrrp_garp_master_delay 1
    vrrp_garp_master_refresh 10
    vrrp_higher_prio_send_advert true
}
"""


class Adverts(NamedTuple):
    """Those that are meant for one node, and who may send them."""

    destination: str
    router_ids: list[int]
    senders: list[str]


def adverts_of(layout: Layout, node: str, node_addresses: Collection[str]) -> Adverts:
    """Any node may, or one with an old layout would not yield to the holder in the new one."""
    router_ids = sorted(group.router_id for group in layout.groups if node in group.nodes)
    senders = in_order({*node_addresses, *layout.node_ips.values()})
    return Adverts(layout.node_ips[node], router_ids, senders)


def render_vrrp(
    layout: Layout, node: str, interfaces: Mapping[str, str], advert_interval: float
) -> str | None:
    """`interfaces` has one for each address. None if the node has nothing to announce."""
    own = sorted(group for group in layout.groups if node in group.nodes)
    instances = [_instance(layout, group, node, interfaces, advert_interval) for group in own]
    return "\n".join([_GLOBALS, *instances]) if instances else None


def _instance(
    layout: Layout, group: Group, node: str, interfaces: Mapping[str, str], advert_interval: float
) -> str:
    rank, own_ip = min(group.nodes.index(node), len(PRIORITIES) - 1), layout.node_ips[node]
    peers = sorted({layout.node_ips[name] for name in (*group.nodes, *group.former)} - {own_ip})
    peer_lines = "".join(f"        {peer}\n" for peer in peers or [NOBODY])
    address_lines = "".join(
        f"        {host_prefix(address)} dev {interfaces[address]}\n" for address in group.addresses
    )
    return f"""\
vrrp_instance group{group.router_id} {{
    state {"BACKUP" if rank else "MASTER"}
    virtual_router_id {group.router_id}
    priority {PRIORITIES[rank] + group.term % TERMS}
    advert_int {advert_interval:.2f}
    unicast_src_ip {own_ip}
    unicast_peer {{
{peer_lines}    }}
    # The adverts list no address, so nodes that reload a moment apart still accept each other's.
    no_virtual_ipaddress
    virtual_ipaddress_excluded {{
{address_lines}    }}
}}
"""


def addresses_in(vrrp: str) -> list[str]:
    """Each as `ADDRESS/LENGTH dev INTERFACE`."""
    return re.findall(r"^ +(\S+/\d+ dev \S+)$", vrrp, re.MULTILINE)
