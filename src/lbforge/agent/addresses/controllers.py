"""Connects the planner and the follower to the API."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from lbforge.agent.addresses import sources
from lbforge.agent.addresses.follower import Follower
from lbforge.agent.addresses.launcher import PARTS, Launcher
from lbforge.agent.addresses.plan import Objects
from lbforge.agent.addresses.planner import Planner
from lbforge.agent.controller import Controller
from lbforge.agent.election import Election
from lbforge.agent.events import Events
from lbforge.agent.health import Health
from lbforge.agent.informer import Informer
from lbforge.agent.membership import Membership
from lbforge.agent.metrics import Metrics
from lbforge.agent.settings.addresses import DIRECTORY, AddressSettings, PlannerSettings
from lbforge.balancer.layout import (
    LAYOUT_COLLECTION,
    LAYOUT_NAME,
    LAYOUT_NAMESPACE,
    Layout,
    decode_layout,
)
from lbforge.errors import LbforgeError
from lbforge.kube.client import KubeClient, Object

LEASE_SECONDS = 10
RESYNC_SECONDS = 30

Loops = list[Callable[[], NoReturn]]


def withdraw() -> None:
    """Stops announcing and forwarding."""
    launcher = Launcher(DIRECTORY)
    for part in reversed(PARTS):
        launcher.offer(part, None)
    launcher.drop_addresses()


def address_controllers(
    settings: AddressSettings | None,
    node: str,
    membership: Membership,
    client: KubeClient,
    metrics: Metrics,
) -> tuple[list[Controller], Loops]:
    """With the informers and the election that must run beside them."""
    if settings is None:
        withdraw()
        return [], []
    layouts = Informer(client, LAYOUT_COLLECTION, _layout_in, **_named(LAYOUT_NAME))

    def follow() -> Health:
        # A layout that is missing, unreadable or out of date changes nothing.
        layout = next(iter(layouts.summaries()), None)
        if layout and layouts.is_current() and membership.addresses is not None:
            return follower.reconcile(layout, membership.addresses)
        return Health(True, "ok")

    following = Controller("vips", follow, [layouts], metrics, resync=10, min_interval=0.2)
    membership.subscribe(following.wake)
    launcher = Launcher(DIRECTORY)
    follower = Follower(settings, node, launcher, Events(client, node), metrics, following.wake)
    controllers = [
        following,
        Controller("vips-watchdog", follower.watch_launcher, [], metrics, resync=0.5),
    ]
    if settings.planner is None:
        return controllers, [layouts.run]
    planning, loops = _planning(settings.planner, node, client, layouts, metrics)
    return [*controllers, planning], [layouts.run, *loops]


def _planning(
    settings: PlannerSettings,
    node: str,
    client: KubeClient,
    layouts: Informer[Layout | None],
    metrics: Metrics,
) -> tuple[Controller, Loops]:
    # Pools serve every namespace.
    only = None if settings.pools else settings.watch_namespace
    scope = f"/namespaces/{only}" if only else ""
    summarize_node = partial(sources.summarize_node, selector=settings.node_selector)
    nodes = Informer(client, "/api/v1/nodes", summarize_node)
    services = Informer(client, f"/api/v1{scope}/services", sources.summarize_service)
    slices = Informer(
        client, f"/apis/discovery.k8s.io/v1{scope}/endpointslices", sources.summarize_slice
    )
    configmaps = []
    if settings.vip_configmap:
        namespace, _, name = settings.vip_configmap.partition("/")
        path = f"/api/v1/namespaces/{namespace}/configmaps"
        configmaps.append(Informer(client, path, sources.summarize_configmap, **_named(name)))
    informers: list[Informer[Any]] = [nodes, services, slices, *configmaps]
    election = Election(client, LAYOUT_NAMESPACE, LAYOUT_NAME, node, LEASE_SECONDS)
    planner = Planner(settings, client, Events(client, node), metrics, election.is_leader)

    saw_all = time.monotonic()

    def count_from_now() -> None:
        nonlocal saw_all
        saw_all = time.monotonic()

    def plan() -> Health:
        if stale := [informer for informer in informers if not informer.is_current()]:
            # In an outage the Lease runs out first. A watch that fails while it renews is a fault.
            is_brief = time.monotonic() - saw_all < RESYNC_SECONDS + LEASE_SECONDS
            return Health(True, "ok") if is_brief else Health(False, stale[0].problem)
        count_from_now()
        configmap = next((found for each in configmaps for found in each.summaries()), None)
        objects = Objects(nodes.summaries(), services.summaries(), slices.summaries(), configmap)
        return planner.reconcile(objects)

    election.subscribe(count_from_now)
    watched = [*informers, layouts]
    controller = Controller(
        "addresses",
        plan,
        watched,
        metrics,
        resync=RESYNC_SECONDS,
        min_interval=0.1,
        election=election,
    )
    return controller, [election.run, *(informer.run for informer in informers)]


def _named(name: str) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"}


def _layout_in(configmap: Object) -> Layout | None:
    try:
        return decode_layout(configmap)
    except LbforgeError:
        return None
