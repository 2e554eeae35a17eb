"""keepalived's VRRP configuration for one node's share of the load-balanced addresses."""

import re
from collections.abc import Mapping

from lbforge.balancer.keepalived import host_prefix
from lbforge.balancer.layout import Group, Layout

# Far apart, so that two standbys never take over at the same moment.
PRIORITIES = (200, 140, 80, 20)
# Each term adds one, so that a new holder outranks an old one that has not heard of it.
TERMS = 55
# With no peer keepalived would multicast, and could unseat a router that has the same id.
_NOBODY = "127.0.0.1"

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
    peer_lines = "".join(f"        {peer}\n" for peer in peers or [_NOBODY])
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
