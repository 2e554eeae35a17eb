"""Events that say why an object does not get what it asks for."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from lbforge.agent_api.reference import ObjectReference
from lbforge.errors import LbforgeError
from lbforge.kube.client import KubeClient

# The API server forgets an Event after an hour.
REPEAT_SECONDS = 50 * 60
# So that a flood of problems cannot hold up a controller's next pass.
MOST_PER_PASS = 20

log = logging.getLogger(__name__)


class Notice(NamedTuple):
    about: ObjectReference
    reason: str
    message: str
    warning: bool = True
    api_version: str = "v1"


class Events:
    def __init__(
        self, client: KubeClient, node_name: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client = client
        self._node_name = node_name
        self._clock = clock
        self._said: dict[Notice, float] = {}

    def report(self, notices: Iterable[Notice]) -> None:
        """Takes all that holds now, and posts what is new. What fails is tried on the next call."""
        now, current = self._clock(), set(notices)
        self._said = {
            notice: when
            for notice, when in self._said.items()
            if notice in current and now - when < REPEAT_SECONDS
        }
        for notice in sorted(current - self._said.keys())[:MOST_PER_PASS]:
            try:
                self._post(notice)
            except LbforgeError as error:
                log.info("no Event for %s: %s", notice.about, error.message)
                if getattr(error, "status", 500) >= 500:
                    return
            self._said[notice] = now

    def _post(self, notice: Notice) -> None:
        about, now = notice.about, datetime.now(UTC)
        stamp = now.strftime("%Y-%m-%dT%H:%M:%SZ")
        suffix = hashlib.sha256(repr((notice, self._node_name, now)).encode()).hexdigest()[:16]
        log.info("%s: %s", about, notice.message)
        event = {
            "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{suffix}"},
            "involvedObject": {
                "apiVersion": notice.api_version,
                "kind": about.kind,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": "Warning" if notice.warning else "Normal",
            "reason": notice.reason,
            "message": notice.message[:1000],
            "source": {"component": "lbforge-agent", "host": self._node_name},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        self._client.create(f"/api/v1/namespaces/{about.namespace}/events", event)
