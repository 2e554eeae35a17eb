"""Checks that the pod range, the Service range and the nodes' addresses fit together."""

from ipaddress import IPv4Address, IPv4Network

from lbforge.config import values
from lbforge.config.check_nodes import internal_addresses
from lbforge.config.documents import Key
from lbforge.config.draft import Draft
from lbforge.config.model import DEFAULT_POD_RANGE, DEFAULT_SERVICE_RANGE
from lbforge.config.problems import key_text

POD_RANGE = ("services", "kube-controller", "cluster_cidr")
SERVICE_RANGE = ("services", "kube-api", "service_cluster_ip_range")
DNS_SERVER = ("services", "kubelet", "cluster_dns_server")
_SERVICE_RANGE_TWIN = ("services", "kube-controller", "service_cluster_ip_range")
_NODE_PREFIX = 24


def service_range(draft: Draft) -> IPv4Network | None:
    return draft.read(_service_range_key(draft), IPv4Network, IPv4Network(DEFAULT_SERVICE_RANGE))


def pod_range(draft: Draft) -> IPv4Network | None:
    return draft.read(POD_RANGE, IPv4Network, IPv4Network(DEFAULT_POD_RANGE))


def _service_range_key(draft: Draft) -> Key:
    only_twin = draft.raw(SERVICE_RANGE) is None and draft.raw(_SERVICE_RANGE_TWIN) is not None
    return _SERVICE_RANGE_TWIN if only_twin else SERVICE_RANGE


def check_ranges(draft: Draft) -> None:
    error, service_key = draft.problems.error, _service_range_key(draft)
    pods, services = pod_range(draft), service_range(draft)
    twin = draft.read(_SERVICE_RANGE_TWIN, IPv4Network)
    if services and twin and twin != services:
        error(_SERVICE_RANGE_TWIN, f"differs from {key_text(SERVICE_RANGE)}; set only one of them")
    if pods and services and pods.overlaps(services):
        key = POD_RANGE if draft.raw(POD_RANGE) else service_key
        error(key, f"the pod range {pods} overlaps the Service range {services}")
    if pods:
        _check_room(draft, pods)
        _check_nodes_outside(draft, "pod", pods, POD_RANGE)
    if services:
        _check_dns_server(draft, services)
        _check_nodes_outside(draft, "Service", services, service_key)


def _check_room(draft: Draft, pods: IPv4Network) -> None:
    nodes, room = len(draft.items(("nodes",))), pods.num_addresses >> (32 - _NODE_PREFIX)
    if nodes > room:
        needed = _NODE_PREFIX - (nodes - 1).bit_length()
        message = f"{pods} has a /{_NODE_PREFIX} for {room} of {nodes} nodes; use a /{needed}"
        draft.problems.error(POD_RANGE, f"{message} or a larger range")
    elif pods.prefixlen < _NODE_PREFIX - 16:
        draft.problems.error(POD_RANGE, "Kubernetes cannot split a range larger than /8")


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
