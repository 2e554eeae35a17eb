"""keepalived's configuration for one virtual address.

The launcher defines $ADVERT_INTERFACE, $ADDRESS_INTERFACE and $RUN, which only the host knows,
and keeps a copy of the peers in $RUN.
"""

from collections.abc import Sequence
from ipaddress import ip_address

HANDOVER_TABLE = "lbforge-handover"
"""The nftables table that holds new connections back while the address changes hands."""
ADVERTS_TABLE = "lbforge-adverts"
"""The nftables table that drops the adverts of all but the nodes."""
NOBODY = "127.0.0.1"
"""With no peer keepalived would multicast, and could unseat a router that has the same id."""


def render_main(address: str, router_id: int, advert_interval: float) -> str:
    if ip_address(address).version == 4:
        block = "virtual_ipaddress"
    else:
        # Nodes know each other by IPv4 address, and an advert cannot list another family's.
        block = "no_virtual_ipaddress\n    virtual_ipaddress_excluded"
    return f"""\
global_defs {{
    vrrp_version 3
    # Real-time scheduling is not open to every container, and a process this idle needs none.
    max_auto_priority -1
    # Again and again, for a router that missed the first announcement.
    vrrp_garp_master_delay 1
    vrrp_garp_master_refresh 10
    # When a partition heals, this makes the winner announce itself anew.
    vrrp_higher_prio_send_advert true
    vrrp_notify_fifo ${{RUN}}/events
}}

track_file unfit {{
    file ${{RUN}}/unfit
}}

vrrp_instance api {{
    state BACKUP
    nopreempt
    interface $ADVERT_INTERFACE
    virtual_router_id {router_id}
    advert_int {advert_interval:.2f}
    include ${{RUN}}/peers.conf
    track_file {{
        unfit weight 0
    }}
    # With no subnet of its own, it is never chosen as the source of the host's connections.
    {block} {{
        {host_prefix(address)} dev $ADDRESS_INTERFACE
    }}
}}
"""


def render_peers(
    own: str, former: Sequence[str], by_seniority: Sequence[str], *, multicast: bool
) -> str:
    """The part that follows the membership. Hosts are given by address, the oldest first.

    `former` hosts get adverts, so that they stay quiet. Theirs count only while they are Nodes.
    """
    everyone = [*former, *by_seniority]
    lines = [
        f"# senders {' '.join(sorted(by_seniority))}",  # For the launcher's filter.
        f"priority {priority(everyone.index(own))}",
    ]
    if multicast:
        lines.append(f"mcast_src_ip {own}")
    else:
        others = sorted(set(everyone) - {own}) or [NOBODY]
        lines += [f"unicast_src_ip {own}", "unicast_peer {", *(f"    {ip}" for ip in others), "}"]
    return "".join(f"{line}\n" for line in lines)


def priority(seniority: int) -> int:
    """Newer hosts rank higher. One that missed their arrival sends them no adverts, but it hears
    theirs and yields. Wide steps keep two backups from taking over at the same moment.
    """
    return min(100 + 15 * seniority, 211 + seniority, 254)


def host_prefix(address: str) -> str:
    return f"{address}/{ip_address(address).max_prefixlen}"
