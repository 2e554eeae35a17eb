"""Keeps the status of one class's Ingresses equal to its source."""

import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from lbforge.agent.events import Notice
from lbforge.agent.health import Health
from lbforge.agent.informer import Informer
from lbforge.agent.ingress.objects import Addresses, Ingress, IngressClass
from lbforge.agent.ingress.sources import Source
from lbforge.agent.ingress.update import update_each
from lbforge.agent.metrics import Metrics
from lbforge.agent_api.reference import ObjectReference
from lbforge.kube.client import KubeClient

# Between the last pod of one rollout and the first of the next there may be none for a while.
GONE_SECONDS = 20.0
# An Ingress that a rival rewrites, or that the API refuses, is written no more often than this.
REST_SECONDS = 25.0

log = logging.getLogger(__name__)


class _Written(NamedTuple):
    over_version: str
    addresses: Addresses


class StatusWriter:
    def __init__(
        self,
        client: KubeClient,
        class_name: str,
        source: Source,
        ingresses: Informer[Ingress],
        classes: Informer[IngressClass],
        *,
        is_leader: Callable[[], bool],
        report: Callable[[list[Notice]], None],
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client = client
        self._class_name = class_name
        self._source = source
        self._ingresses = ingresses
        self._classes = classes
        self._is_leader = is_leader
        self._report = report
        self._metrics = metrics
        self._clock = clock
        self.informers: tuple[Informer[Any], ...] = (ingresses, classes, *source.informers)
        self._has_new_term = False
        self._gone_since: float | None = None
        # These three by uid.
        self._written: dict[str, _Written] = {}
        self._rests_until: dict[str, float] = {}
        self._refusals: dict[str, str] = {}

    def begin_term(self) -> None:
        """What it remembers is void, as another agent may have led in between."""
        self._has_new_term = True

    def reconcile(self) -> Health:
        if self._has_new_term:
            self._has_new_term, self._gone_since, self._written = False, None, {}
        gone_since, self._gone_since = self._gone_since, None  # A failed read starts it anew.
        if not self._may_write():
            return Health(False, "holding still until the API has been read again")
        members = {i.uid: i for i in self._ingresses.summaries() if self._is_member(i)}
        self._written = {uid: w for uid, w in self._written.items() if uid in members}
        self._rests_until = {uid: t for uid, t in self._rests_until.items() if t > self._clock()}
        self._refusals = {uid: r for uid, r in self._refusals.items() if uid in self._rests_until}
        self._notice_rivals(members)

        if addresses := self._source.addresses():
            return self._publish(members, addresses)
        if any(ingress.is_ours for ingress in members.values()) and self._source.is_gone():
            self._gone_since = self._clock() if gone_since is None else gone_since
            if self._clock() - self._gone_since >= GONE_SECONDS:
                return self._publish(members, ())
            return Health(False, "the controller has no pod; clearing its addresses if none comes")
        return Health(True, "it has no address to publish, and leaves each status as it is")

    def _may_write(self) -> bool:
        return self._is_leader() and all(informer.is_current() for informer in self.informers)

    def _is_member(self, ingress: Ingress) -> bool:
        return ingress.belongs_to(self._class_name, self._classes.summaries())

    def _awaits_echo(self, ingress: Ingress) -> bool:
        """Whether the cache has yet to show our own write."""
        written = self._written.get(ingress.uid)
        return written is not None and written.over_version == ingress.version

    def _notice_rivals(self, members: dict[str, Ingress]) -> None:
        contested = [
            ingress
            for uid, written in self._written.items()
            if (ingress := members[uid]).addresses != written.addresses
            and not (ingress.is_ours or self._awaits_echo(ingress))
        ]
        for ingress in contested:
            del self._written[ingress.uid]
            self._rests_until[ingress.uid] = self._clock() + REST_SECONDS
        if contested:
            # One Event, not one for each of a thousand Ingresses.
            count, first = len(contested), min(contested)
            self._metrics.count("ingress_rival_writes_total", count, ingress_class=self._class_name)
            message = (
                f"{', '.join(first.writers) or 'another program'} overwrote the status that "
                f"lbforge publishes for the class {self._class_name}; turn off its status updates"
            )
            about = ObjectReference("Ingress", first.namespace, first.name, first.uid)
            version = "networking.k8s.io/v1"
            self._report([Notice(about, "RivalStatusWriter", message, api_version=version)])

    def _publish(self, members: dict[str, Ingress], addresses: Addresses) -> Health:
        def is_due(ingress: Ingress) -> bool:
            return (
                ingress.addresses != addresses
                # So that a mistyped selector cannot wipe what a controller has published itself.
                and (bool(addresses) or ingress.is_ours)
                and self._is_member(ingress)
                and self._may_write()
            )

        due = [
            ingress
            for uid, ingress in members.items()
            if uid not in self._rests_until and not self._awaits_echo(ingress) and is_due(ingress)
        ]
        count = 0
        for ingress, refusal in update_each(self._client, due, addresses, is_due):
            if refusal:
                self._rests_until[ingress.uid] = self._clock() + REST_SECONDS
                self._refusals[ingress.uid] = refusal.message
            else:
                count += 1
                self._written[ingress.uid] = _Written(ingress.version, addresses)
                self._metrics.count("ingress_writes_total", ingress_class=self._class_name)
        if count:
            shown = ", ".join(addresses) or "no address"
            log.info("class %s: wrote %s to %d Ingresses", self._class_name, shown, count)
        if self._rests_until:
            return Health(False, next(iter(self._refusals.values()), "it has a rival writer"))
        return Health(True, "ok")
