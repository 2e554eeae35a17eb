"""Connects a writer for each class to the API."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from lbforge.agent.controller import Controller
from lbforge.agent.election import Election
from lbforge.agent.events import Events
from lbforge.agent.informer import Informer
from lbforge.agent.ingress import objects
from lbforge.agent.ingress.sources import ControllerPods, PublishedService
from lbforge.agent.ingress.writer import StatusWriter
from lbforge.agent.metrics import Metrics
from lbforge.agent.settings.ingress import ClassSettings
from lbforge.kube.client import KubeClient

RESYNC_SECONDS = 30


def ingress_loops(
    entries: Sequence[ClassSettings], node: str, client: KubeClient, metrics: Metrics
) -> list[Callable[[], NoReturn]]:
    """Not the controllers themselves: their health depends on users' objects, not on this host."""
    if not entries:
        return []
    ingresses = Informer(client, objects.INGRESSES, objects.summarize_ingress)
    classes = Informer(client, objects.CLASSES, objects.summarize_class)
    loops = [ingresses.run, classes.run]
    for name, namespace, service, selector in entries:
        source = (
            PublishedService(client, namespace, service)
            if service
            else ControllerPods(client, namespace, selector)
        )
        election = Election(client, objects.LEASE_NAMESPACE, objects.LEASE_PREFIX + name, node)
        writer = StatusWriter(
            client,
            name,
            source,
            ingresses,
            classes,
            is_leader=election.is_leader,
            report=Events(client, node).report,
            metrics=metrics,
        )
        election.subscribe(writer.begin_term)
        controller = Controller(
            f"ingress-{name}",
            writer.reconcile,
            writer.informers,
            metrics,
            resync=RESYNC_SECONDS,
            min_interval=0.2,
            election=election,
        )
        loops += [election.run, controller.run, *(each.run for each in source.informers)]
    return loops
