"""Choosing one agent of many, through a Lease."""

import logging
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NoReturn

from lbforge.errors import LbforgeError
from lbforge.kube.client import ApiError, KubeClient, Object

log = logging.getLogger(__name__)


class Election:
    """Campaigns for as long as it runs. No two hosts' clocks are ever compared.

    A leader stands down when it has not renewed for two thirds of `seconds`. The others take over
    only when they have seen the Lease unchanged for all of `seconds`.
    """

    def __init__(
        self,
        client: KubeClient,
        namespace: str,
        name: str,
        identity: str,
        seconds: int = 15,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.name = name
        self._client = client
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = identity
        self._seconds = seconds
        self._clock = clock
        self._leads_until = clock()
        self._seen: tuple[Object, float] | None = None
        self._subscribers: list[Callable[[], None]] = []
        self._problem = ""

    def subscribe(self, on_elected: Callable[[], None]) -> None:
        self._subscribers.append(on_elected)

    def is_leader(self) -> bool:
        """By the clock, so that it turns false even while a renewal hangs."""
        return self._clock() < self._leads_until

    def run(self) -> NoReturn:
        while True:
            self.campaign()
            time.sleep(self._seconds / 6 * random.uniform(0.8, 1))

    def campaign(self) -> None:
        """One attempt to take or renew the Lease."""
        started = self._clock()
        try:
            won, self._problem = self._claim(), ""
        except LbforgeError as error:
            lost_race = isinstance(error, ApiError) and error.status == 409
            if not lost_race and error.message != self._problem:
                log.info("Lease %s: %s", self.name, error.message)
            self._problem = error.message
            return
        led = self.is_leader()
        self._leads_until = started + self._seconds * 2 / 3 if won else started
        if self.is_leader() and not led:
            log.info("leading %s", self.name)
            for on_elected in self._subscribers:
                on_elected()

    def _claim(self) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours: Object = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": now,
        }
        lease = self._client.find(f"{self._leases}/{self.name}")
        # A Lease that was deleted may have a holder who does not know yet.
        held = (lease.get("spec") or {}) if lease else self._seen[0] if self._seen else {}
        if self._seen is None or self._seen[0] != held:
            self._seen = (held, self._clock())
        holder = held.get("holderIdentity")
        expiry = self._seen[1] + (held.get("leaseDurationSeconds") or self._seconds)
        if holder and holder != self._identity and self._clock() < expiry:
            return False
        if holder != self._identity:
            transitions = held.get("leaseTransitions", 0) + bool(holder)
            ours |= {"acquireTime": now, "leaseTransitions": transitions}
        if lease is None:
            kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
            body = {**kind, "metadata": {"name": self.name}, "spec": ours}
            self._client.create(self._leases, body)
        else:
            # With the version that was read, only one of several rivals' patches is accepted.
            version = {"resourceVersion": lease["metadata"]["resourceVersion"]}
            self._client.patch(f"{self._leases}/{self.name}", {"metadata": version, "spec": ours})
        return True
