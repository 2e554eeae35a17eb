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
    """Keeps only a summary of each object, and tells its subscribers when one changes."""

    def __init__(
        self,
        client: KubeClient,
        path: str,
        summarize: Callable[[Object], Summary],
        **selectors: str,
    ) -> None:
        self._client = client
        self.path = path
        self._summarize = summarize
        self._selectors = selectors
        self._subscribers: list[Callable[[], None]] = []
        self._version: str | None = None
        # By uid; None until the first list. Replaced, never changed, so any thread may read it.
        self.cache: Mapping[str, Summary] | None = None
        self.problem = ""

    def subscribe(self, on_change: Callable[[], None]) -> None:
        self._subscribers.append(on_change)

    def summaries(self) -> list[Summary]:
        return list((self.cache or {}).values())

    def is_current(self) -> bool:
        """False while the cache is only what the API last said."""
        return self._version is not None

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
        for page in self._client.pages(self.path, **self._selectors):
            found |= {o["metadata"]["uid"]: self._summarize(o) for o in page["items"] or ()}
        self.cache = found
        self._version = page["metadata"]["resourceVersion"]
        self._report("")
        self._announce()  # Even with no difference, for those who held still while it was stale.

    def _watch(self) -> None:
        for event in self._client.watch(
            self.path, resourceVersion=self._version, allowWatchBookmarks=True, **self._selectors
        ):
            metadata = event["object"]["metadata"]
            uid, cache = metadata.get("uid"), self.cache or {}
            if event["type"] == "DELETED" and uid in cache:
                self.cache = {key: summary for key, summary in cache.items() if key != uid}
                self._announce()
            elif event["type"] in ("ADDED", "MODIFIED"):
                summary = self._summarize(event["object"])
                if uid not in cache or cache[uid] != summary:
                    self.cache = {**cache, uid: summary}
                    self._announce()
            self._version = metadata["resourceVersion"]
            self._report("")

    def _announce(self) -> None:
        for on_change in self._subscribers:
            on_change()

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.info("%s", problem or f"following {self.path}")
        self.problem = problem
