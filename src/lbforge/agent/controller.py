"""The loop that every controller shares."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lbforge.agent.election import Election
from lbforge.agent.health import Health
from lbforge.agent.informer import Informer
from lbforge.agent.metrics import Metrics
from lbforge.agent.pacer import Pacer
from lbforge.errors import LbforgeError

log = logging.getLogger(__name__)


class Controller:
    """Calls `reconcile` when a source changes, again after a failure, and every `resync` seconds.

    Nothing is reconciled before every source has been listed, nor while another agent leads
    `election`. `reconcile` reads the sources' caches, so a burst of changes costs one pass.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[], Health],
        sources: Sequence[Informer[Any]],
        metrics: Metrics,
        *,
        resync: float,
        min_interval: float = 0.0,
        election: Election | None = None,
    ) -> None:
        self.name = name
        self._reconcile = reconcile
        self._sources = sources
        self._metrics = metrics
        self._resync = resync
        self._election = election
        self._pacer = Pacer(min_interval)
        self._health: Health | None = None
        for source in sources:
            source.subscribe(self.wake)
            metrics.gauge("cache_current", source.is_current, resource=source.path)
        if election:
            election.subscribe(self.wake)
            metrics.gauge("leader", election.is_leader, lease=election.name)
        metrics.gauge("controller_healthy", lambda: self.health().ok, controller=name)

    def wake(self, delay: float = 0.0) -> None:
        self._pacer.request(delay)

    def health(self) -> Health:
        if unlisted := [source for source in self._sources if source.cache is None]:
            return Health(False, f"waiting for {unlisted[0].path}. {unlisted[0].problem}".strip())
        if self._election and not self._election.is_leader():
            return Health(True, "ok")
        return self._health or Health(False, "the first pass has not ended")

    def run(self) -> NoReturn:
        self.wake()
        while True:
            self.step()

    def step(self) -> None:
        """Waits for its turn, then makes one pass if it may."""
        self._pacer.await_turn()
        listed = all(source.cache is not None for source in self._sources)
        may_act = listed and (self._election is None or self._election.is_leader())
        if may_act and not self._pass().ok:
            self._pacer.retry()
        else:
            self._pacer.rest(self._resync)

    def _pass(self) -> Health:
        started = time.monotonic()
        try:
            health = self._reconcile()
        except LbforgeError as error:
            health = Health(False, " ".join(str(error).split()))
        result = "success" if health.ok else "failure"
        self._metrics.count("reconciles_total", controller=self.name, result=result)
        seconds = time.monotonic() - started
        self._metrics.count("reconcile_seconds_total", seconds, controller=self.name)
        if health != self._health:
            log.info("%s is %s: %s", self.name, "healthy" if health.ok else "failing", health.text)
        self._health = health
        return health


def overall_health(controllers: Sequence[Controller]) -> Health:
    """A line for each failing controller, marked as Kubernetes marks its failing checks."""
    found = {controller.name: controller.health() for controller in controllers}
    if failing := [f"[-]{name}: {health.text}" for name, health in found.items() if not health.ok]:
        return Health(False, "\n".join(failing))
    return Health(True, "\n".join(dict.fromkeys(health.text for health in found.values())))
