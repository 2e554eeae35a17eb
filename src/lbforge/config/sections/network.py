"""The `network` block, and how the pod range, the Service range and the nodes fit together."""

from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network
from typing import Annotated, Literal

from pydantic import Field

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.fields import one_of
from lbforge.config.parse.invalid import if_valid, unless_invalid
from lbforge.config.parse.problems import Problems, key_text
from lbforge.config.parse.section import Section
from lbforge.config.sections.nodes import Node, addresses
from lbforge.config.sections.ranges import LEAST_IPV6_MTU, IpNetwork, Ranges
from lbforge.config.sections.services import (
    POD_RANGE,
    SERVICE_RANGE,
    SERVICE_RANGE_TWIN,
    KubeController,
    Services,
    service_ranges,
)

_NODE_PREFIX, _NODE_PREFIX6 = 24, 64
_MOST_NODE_BITS = 16
_MASK_FLAG = "node-cidr-mask-size"


class Network(Section):
    plugin: Annotated[Literal["builtin", "none"], one_of("builtin", "none")] = "builtin"
    """The pod network. `builtin` enforces no NetworkPolicy; with `none`, bring your own."""
    backend: Annotated[Literal["vxlan", "direct"], one_of("vxlan", "direct")] = "vxlan"
    """`direct` uses plain routes and needs every node on one layer-2 network."""
    mtu: Annotated[Annotated[int, Field(ge=576, le=65535)] | None, f.ZeroIsUnset] = None
    """The pods' MTU. Default: worked out from the node's interface."""
    vxlan_port: f.Port = 8472
    """UDP port for VXLAN."""


def check_network(
    network: Network, services: Services, nodes: Sequence[Node], problems: Problems
) -> None:
    controller = services.kube_controller
    pods, (service_key, ranges) = controller.cluster_cidr, service_ranges(services)
    count = len(if_valid(nodes) or ())
    with unless_invalid():
        is_set = "service_cluster_ip_range" in controller.model_fields_set
        if is_set and str(controller.service_cluster_ip_range) != str(ranges):
            message = f"differs from {key_text(SERVICE_RANGE)}; set only one of them"
            problems.error(SERVICE_RANGE_TWIN, message)
    _check_pair(controller, ranges, service_key, problems)
    if if_valid(pods):
        _check_room(pods.ipv4, _NODE_PREFIX, count, problems)
        _check_nodes_outside(nodes, "pod", pods.ipv4, POD_RANGE, problems)
    if if_valid(pods) and pods.ipv6:
        _check_ipv6_pods(pods.ipv6, controller, count, problems)
        if (mtu := if_valid(network.mtu)) and mtu < LEAST_IPV6_MTU:
            problems.error(("network", "mtu"), f"IPv6 needs at least {LEAST_IPV6_MTU}")
    if if_valid(ranges):
        _check_nodes_outside(nodes, "Service", ranges.ipv4, service_key, problems)


@unless_invalid()
def _check_pair(
    controller: KubeController, services: Ranges, service_key: Key, problems: Problems
) -> None:
    pods = controller.cluster_cidr
    for ours, theirs in zip(pods.all, services.all, strict=False):
        if ours.overlaps(theirs):
            key = POD_RANGE if "cluster_cidr" in controller.model_fields_set else service_key
            problems.error(key, f"the pod range {ours} overlaps the Service range {theirs}")
    if len(pods.all) != len(services.all):
        dual, single, example = (
            (POD_RANGE, service_key, f"{services},fd00:43::/112")
            if pods.ipv6
            else (service_key, POD_RANGE, f"{pods},fd00:42::/56")
        )
        message = f"has an IPv6 range, so {key_text(single)} needs one too, as in {example}"
        problems.error(dual, message)


def _check_room(pods: IpNetwork, node_prefix: int, nodes: int, problems: Problems) -> None:
    room = pods.num_addresses >> (pods.max_prefixlen - node_prefix)
    if nodes > room:
        needed = node_prefix - (nodes - 1).bit_length()
        message = f"{pods} has a /{node_prefix} for {room} of {nodes} nodes; use a /{needed}"
        problems.error(POD_RANGE, f"{message} or a larger range")
    elif pods.prefixlen < (largest := node_prefix - _MOST_NODE_BITS):
        message = f"Kubernetes cannot split a range larger than /{largest} into /{node_prefix}s"
        problems.error(POD_RANGE, message)


def _check_ipv6_pods(
    pods: IPv6Network, controller: KubeController, nodes: int, problems: Problems
) -> None:
    flags = problems.entries(("services", "kube-controller", "extra_args"), controller.extra_args)
    node_prefix = _NODE_PREFIX6
    for key, flag, value in flags:
        if flag == _MASK_FLAG:
            message = f"Kubernetes refuses it with dual stack; use {_MASK_FLAG}-ipv4 or -ipv6"
            problems.error(key, message)
        elif flag == f"{_MASK_FLAG}-ipv6":
            if value not in map(str, range(16, 125)):
                problems.error(key, "expected a prefix length from 16 to 124")
                return
            node_prefix = int(value)
    _check_room(pods, node_prefix, nodes, problems)


def _check_nodes_outside(
    nodes: Sequence[Node], kind: str, network: IPv4Network, setting: Key, problems: Problems
) -> None:
    for key, address in addresses(nodes, "internal_address"):
        if (ip := values.as_ip(address)) and ip in network and not problems.is_faulty(key):
            message = f"{ip} is inside the {kind} range {network}; change {key_text(setting)}"
            problems.error(key, message)
