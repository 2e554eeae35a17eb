"""A cache of one API collection, kept current by list and watch."""

import logging
import random
import time
from collections.abc import Callable, Mapping
from typing import Generic, NoReturn, TypeVar

from lbforge.errors import LbforgeError
from lbforge.kube.client import KubeClient, Object

Summary = TypeVar("Summary")

FIRST_BACKOFF = 0.1
# Short, because at first boot the Node stays NotReady until the agent has reached the API.
MAX_BACKOFF = 1.0

log = logging.getLogger(__name__)


class Informer(Generic[Summary]):
    """Keeps only a summary of each object, and calls `on_change` when a summary changes."""

    def __init__(
        self,
        client: KubeClient,
        path: str,
        summarize: Callable[[Object], Summary],
        on_change: Callable[[], None],
    ) -> None:
        self._client = client
        self._path = path
        self._summarize = summarize
        self._on_change = on_change
        self._version: str | None = None
        # By uid; None until the first list. Replaced, never changed, so any thread may read it.
        self.cache: Mapping[str, Summary] | None = None
        self.problem = ""

    def run(self) -> NoReturn:
        backoff = FIRST_BACKOFF
        while True:
            started = time.monotonic()
            self.follow()
            if time.monotonic() - started > MAX_BACKOFF:
                backoff = FIRST_BACKOFF
            time.sleep(backoff * random.uniform(0.75, 1))
            backoff = min(2 * backoff, MAX_BACKOFF)

    def follow(self) -> None:
        """Lists if need be, then watches until the watch ends. A failure leaves the cache alone."""
        try:
            if self._version is None:
                self._list()
            self._watch()
            self._report("")
        except LbforgeError as error:
            # Not only on 410 Gone: after an outage etcd may be back from a snapshot, and a watch
            # from a version that it has not reached would stay silent.
            self._version = None
            self._report(" ".join(str(error).split()))

    def _list(self) -> None:
        found: dict[str, Summary] = {}
        for page in self._client.pages(self._path):
            found |= {o["metadata"]["uid"]: self._summarize(o) for o in page["items"] or ()}
        self._version = page["metadata"]["resourceVersion"]
        self._report("")
        self._publish(found)

    def _watch(self) -> None:
        for event in self._client.watch(
            self._path, resourceVersion=self._version, allowWatchBookmarks=True
        ):
            metadata = event["object"]["metadata"]
            cache = dict(self.cache or {})
            if event["type"] == "DELETED":
                cache.pop(metadata["uid"], None)
            elif event["type"] != "BOOKMARK":
                cache[metadata["uid"]] = self._summarize(event["object"])
            self._version = metadata["resourceVersion"]
            self._report("")
            self._publish(cache)

    def _publish(self, cache: Mapping[str, Summary]) -> None:
        if cache != self.cache:
            self.cache = cache
            self._on_change()

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.info("%s", problem or f"following {self._path}")
        self.problem = problem
