"""Checks that the pod range, the Service range and the nodes' addresses fit together."""

from ipaddress import IPv4Address, IPv4Network, IPv6Network

from lbforge.config.check_nodes import internal_addresses
from lbforge.config.model import DEFAULT_POD_RANGE, DEFAULT_SERVICE_RANGE
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.draft import Draft
from lbforge.config.parse.problems import key_text
from lbforge.config.sections.ranges import LEAST_IPV6_MTU, IpNetwork, Ranges, labelled, ranges_of

POD_RANGE = ("services", "kube-controller", "cluster_cidr")
SERVICE_RANGE = ("services", "kube-api", "service_cluster_ip_range")
DNS_SERVER = ("services", "kubelet", "cluster_dns_server")
SERVICE_RANGE_TWIN = ("services", "kube-controller", "service_cluster_ip_range")
_MTU = ("network", "mtu")
_NODE_PREFIX, _NODE_PREFIX6 = 24, 64
_MOST_NODE_BITS = 16
_MASK_FLAG = "node-cidr-mask-size"


def service_range(draft: Draft) -> Ranges | None:
    return draft.read(_service_range_key(draft), ranges_of, ranges_of(DEFAULT_SERVICE_RANGE))


def pod_range(draft: Draft) -> Ranges | None:
    return draft.read(POD_RANGE, ranges_of, ranges_of(DEFAULT_POD_RANGE))


def cluster_ranges(draft: Draft) -> list[tuple[str, IpNetwork]]:
    return labelled(pod_range(draft), service_range(draft))


def _service_range_key(draft: Draft) -> Key:
    only_twin = draft.raw(SERVICE_RANGE) is None and draft.raw(SERVICE_RANGE_TWIN) is not None
    return SERVICE_RANGE_TWIN if only_twin else SERVICE_RANGE


def check_ranges(draft: Draft) -> None:
    error, service_key = draft.problems.error, _service_range_key(draft)
    pods, services = pod_range(draft), service_range(draft)
    twin = draft.read(SERVICE_RANGE_TWIN, ranges_of)
    if services and twin and twin != services:
        error(SERVICE_RANGE_TWIN, f"differs from {key_text(SERVICE_RANGE)}; set only one of them")
    if pods and services:
        _check_pair(draft, pods, services, service_key)
    if pods:
        _check_room(draft, pods.ipv4, _NODE_PREFIX)
        _check_nodes_outside(draft, "pod", pods.ipv4, POD_RANGE)
    if pods and pods.ipv6:
        _check_ipv6_pods(draft, pods.ipv6)
    if services:
        _check_dns_server(draft, services.ipv4)
        _check_nodes_outside(draft, "Service", services.ipv4, service_key)


def _check_pair(draft: Draft, pods: Ranges, services: Ranges, service_key: Key) -> None:
    for ours, theirs in zip(pods.all, services.all, strict=False):
        if ours.overlaps(theirs):
            key = POD_RANGE if draft.raw(POD_RANGE) else service_key
            draft.problems.error(key, f"the pod range {ours} overlaps the Service range {theirs}")
    if len(pods.all) != len(services.all):
        dual, single, example = (
            (POD_RANGE, service_key, f"{services},fd00:43::/112")
            if pods.ipv6
            else (service_key, POD_RANGE, f"{pods},fd00:42::/56")
        )
        message = f"has an IPv6 range, so {key_text(single)} needs one too, as in {example}"
        draft.problems.error(dual, message)


def _check_room(draft: Draft, pods: IpNetwork, node_prefix: int) -> None:
    nodes = len(draft.items(("nodes",)))
    room = pods.num_addresses >> (pods.max_prefixlen - node_prefix)
    if nodes > room:
        needed = node_prefix - (nodes - 1).bit_length()
        message = f"{pods} has a /{node_prefix} for {room} of {nodes} nodes; use a /{needed}"
        draft.problems.error(POD_RANGE, f"{message} or a larger range")
    elif pods.prefixlen < (largest := node_prefix - _MOST_NODE_BITS):
        message = f"Kubernetes cannot split a range larger than /{largest} into /{node_prefix}s"
        draft.problems.error(POD_RANGE, message)


def _check_ipv6_pods(draft: Draft, pods: IPv6Network) -> None:
    error = draft.problems.error
    given = draft.names(("services", "kube-controller", "extra_args"))
    flags = {values.flag_name(str(key[-1])): key for key in given}
    if key := flags.get(_MASK_FLAG):
        error(key, f"Kubernetes refuses it with dual stack; use {_MASK_FLAG}-ipv4 or -ipv6")
    if not (key := flags.get(f"{_MASK_FLAG}-ipv6")):
        _check_room(draft, pods, _NODE_PREFIX6)
    elif (size := str(draft.raw(key))) in map(str, range(16, 125)):
        _check_room(draft, pods, int(size))
    else:
        error(key, "expected a prefix length from 16 to 124")
    if 0 < (draft.read(_MTU, float) or 0) < LEAST_IPV6_MTU:
        error(_MTU, f"IPv6 needs at least {LEAST_IPV6_MTU}")


def _check_dns_server(draft: Draft, services: IPv4Network) -> None:
    server = draft.read(DNS_SERVER, IPv4Address)
    ours = draft.read(("dns", "provider"), str.lower, "coredns") == "coredns"
    # The first address is the API's own Service.
    if server and ours and not services[2] <= server <= services[-2]:
        message = f"must be from {services[2]} to {services[-2]}; remove it to get {services[10]}"
        draft.problems.error(DNS_SERVER, message)


def _check_nodes_outside(draft: Draft, kind: str, network: IPv4Network, setting: Key) -> None:
    for key, address in internal_addresses(draft):
        if address and (ip := values.as_ip(address)) and ip in network:
            message = f"{ip} is inside the {kind} range {network}; change {key_text(setting)}"
            draft.problems.error(key, message)
