"""From the cluster's objects and the last layout to the next. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from lbforge.agent.addresses.allocation import Allocation
from lbforge.agent.addresses.placement import Candidates, place
from lbforge.agent.addresses.sources import Node, Service, Slice, VipConfigMap
from lbforge.agent.addresses.vip_configmap import Slices, address_of, forward_for
from lbforge.agent.events import Notice
from lbforge.agent.settings.addresses import PlannerSettings
from lbforge.balancer.layout import Forward, Layout


class Objects(NamedTuple):
    nodes: Collection[Node]
    services: Collection[Service]
    slices: Collection[Slice] = ()
    configmap: VipConfigMap | None = None


class Plan(NamedTuple):
    layout: Layout
    statuses: list[tuple[Service, tuple[str, ...]]]
    """Each Service that is ours, and the addresses that it should show."""
    notices: list[Notice]


def is_ours(service: Service, settings: PlannerSettings) -> bool:
    served = bool(settings.pools) and service.load_balancer_class in settings.classes
    return served and service.is_load_balancer


def make_plan(settings: PlannerSettings, objects: Objects, before: Layout) -> Plan:
    node_by_address = {address: node.name for node in objects.nodes for address in node.addresses}

    def reserved_for(address: str) -> str | None:
        if address in node_by_address:
            return f"Node {node_by_address[address]}"
        return next((what for what, s in settings.reserved.items() if s.covers(address)), None)

    slices = defaultdict(list)
    for each in objects.slices:
        slices[each.service].append(each)
    ours = [service for service in objects.services if is_ours(service, settings)]
    ours.sort(key=lambda service: (service.created, service.owner))

    allocation = Allocation(settings.pools, reserved_for)
    allocation.keep(ours, before.owners)
    forwards = dict(_claim_entries(settings, objects, slices, allocation))
    allocation.assign(ours)

    nodes = {node.name: node for node in objects.nodes if node.ip}
    announcers = frozenset(name for name, node in nodes.items() if node.selected)
    roaming: dict[str, Candidates] = {}
    for service in (service for service in ours if service.local):
        roaming |= _beside_endpoints(service, slices, announcers, allocation)
    for address, forward in forwards.items():
        if forward.method == "DR":
            # A real server has the address itself, and would balance what it is sent once more.
            servers = {s.address for listener in forward.listeners for s in listener.servers}
            roaming[address] = frozenset(n for n in announcers if nodes[n].ip not in servers)
    candidates = dict.fromkeys(allocation.owners, announcers) | roaming

    # In turn: a node that has not heard of a group's end would disturb the next with its id.
    turn = sorted(range(1, 256), key=lambda number: number <= before.last_router_id)
    router_ids = [number for number in turn if number != settings.api_router_id]
    groups = place(candidates, nodes, before.groups, router_ids, roaming)
    new_ids = {group.router_id for group in groups} - {group.router_id for group in before.groups}
    last_id = max(new_ids, key=router_ids.index, default=before.last_router_id)
    involved = {name for group in groups for name in (*group.nodes, *group.former)}
    node_ips = {name: ip for name in involved if (ip := nodes[name].ip)}
    layout = Layout(allocation.owners, forwards, groups, node_ips, last_id)
    notices = [*allocation.notices, *_unannounced(layout, candidates, announcers)]
    return Plan(layout, [(s, allocation.addresses_of(s)) for s in ours], notices)


def _claim_entries(
    settings: PlannerSettings, objects: Objects, slices: Slices, allocation: Allocation
) -> Iterator[tuple[str, Forward]]:
    if (configmap := objects.configmap) is None:
        return
    services = {service.key: service for service in objects.services}
    for key, value in sorted(configmap.entries.items()):
        try:
            address = address_of(key)
            if user := allocation.user_of(address):
                raise ValueError(f"the address is taken by {user}")
            try:
                forward = forward_for(value, services, slices, settings.watch_namespace)
            except ValueError:
                allocation.set_aside(address, configmap.owner)
                raise
        except ValueError as error:
            message = f"{key} is skipped: {error}"
            allocation.notices.append(Notice(configmap.owner, "BadEntry", message))
            continue
        allocation.claim(address, configmap.owner)
        if forward:
            yield address, forward


def _beside_endpoints(
    service: Service, slices: Slices, announcers: Candidates, allocation: Allocation
) -> dict[str, Candidates]:
    endpoints = [endpoint for each in slices.get(service.key, ()) for endpoint in each.endpoints]
    ready = {endpoint.node for endpoint in endpoints if endpoint.ready}
    # kube-proxy falls back to pods that are stopping. With none at all, any node can refuse.
    stopping = {endpoint.node for endpoint in endpoints}
    chosen = announcers & ready or announcers & stopping or announcers
    if ready and announcers and not announcers & ready:
        message = "externalTrafficPolicy is Local, and no announcing node has a ready endpoint"
        allocation.notices.append(Notice(service.owner, "NoLocalEndpoint", message))
    return dict.fromkeys(allocation.addresses_of(service), chosen)


def _unannounced(
    layout: Layout, candidates: Mapping[str, Candidates], announcers: Candidates
) -> Iterator[Notice]:
    placed = {address for group in layout.groups for address in group.addresses}
    for address in layout.owners.keys() - placed:
        if not announcers:
            why = "no node matches load_balancer.node_selector"
        elif not candidates[address]:
            why = "every announcing node is one of its DR endpoints"
        else:
            why = "all VRRP router ids are in use, for other sets of nodes"
        message = f"{address} is not announced: {why}"
        yield Notice(layout.owners[address], "NotAnnounced", message)
