"""Releasing Services' addresses once the file no longer asks for any."""

from collections.abc import Iterator, Sequence

from lbforge.balancer.layout import LAYOUT_NAME, LAYOUT_PATH
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.addresses import read_layout
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase
from lbforge.engine.steps import ObjectChange
from lbforge.kube.services import service_path, withdraw_addresses


def abandoned_layout(want: Desired, observer: Observer) -> bool:
    is_unwanted = not (want.config.load_balancer.has_addresses or observer.seen.is_new)
    return is_unwanted and observer.kube.find(LAYOUT_PATH) is not None


class ReleaseAddresses(Phase[ObjectChange]):
    """Once no agent plans any more, so that no Service goes on showing a dead address."""

    title = "Services' addresses"
    facts = (abandoned_layout,)

    def decide(self, want: Desired, seen: Observed) -> Iterator[ObjectChange]:
        if seen[abandoned_layout]:
            subject = f"ConfigMap {LAYOUT_NAME} and its addresses"
            yield ObjectChange(subject, removal=True, setting="load_balancer")

    def act(self, steps: Sequence[ObjectChange], effects: Effects) -> None:
        kube, layout = effects.kube, read_layout(effects.kube)
        for owner in sorted({owner for owner in layout.owners.values() if owner.kind == "Service"}):
            if service := kube.find(service_path(owner.namespace, owner.name)):
                withdraw_addresses(kube, service, layout.owners)
        kube.delete(LAYOUT_PATH)
        effects.record(*steps)
