"""Checks that a virtual address is free, as far as the file can tell."""

from lbforge.config.check_ranges import cluster_ranges
from lbforge.config.parse import values
from lbforge.config.parse.draft import Draft

_BLOCK = "control_plane_endpoint"
_HOST = (_BLOCK, "host")


def check_endpoint(draft: Draft) -> None:
    host = draft.read(_HOST, values.host)
    if host is None or draft.read((_BLOCK, "provider"), str.lower, "vrrp") != "vrrp":
        return
    for node in draft.items(("nodes",)):
        keys = [(*node, "address"), (*node, "internal_address")]
        if key := next((key for key in keys if draft.read(key, values.host) == host), None):
            where = draft.problems.source.locate(key)
            draft.problems.error(_HOST, f"{host} is a node's own ({where}); choose a free address")
    for what, network in cluster_ranges(draft):
        if (ip := values.as_ip(host)) and ip in network:
            draft.problems.error(_HOST, f"{ip} is inside {what}")
