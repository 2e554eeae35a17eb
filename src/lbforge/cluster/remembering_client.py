"""A Kubernetes client that can be asked ahead of need."""

import json
import socket
import ssl
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from lbforge.cluster.traced_client import TracedKubeClient
from lbforge.errors import LbforgeError
from lbforge.kube.client import ApiError, Object
from lbforge.kube.connections import MAX_KEPT, Dialer
from lbforge.kube.wire import Request

_Answer = str | ApiError | None
"""JSON, "not found", or nothing worth remembering."""


class RememberingKubeClient(TracedKubeClient):
    def __init__(
        self, dialers: Sequence[Dialer], tls: ssl.SSLContext, width: int = MAX_KEPT
    ) -> None:
        super().__init__([partial(self._dial, dialer) for dialer in dialers], tls, width=width)
        self._until, self._closed = 0.0, False
        self._answers: dict[str, Future[_Answer]] = {}
        self._versions: dict[str, str] = {}

    def remember(self, seconds: float) -> None:
        """For this long, or until the first write, each read is sent only once."""
        self._answers, self._versions = {}, {}
        self._until = time.monotonic() + seconds

    def forget(self) -> None:
        self._until = 0.0

    def close(self) -> None:
        """For good: reads that nobody waits for must not log in to a host again."""
        self._closed = True
        super().close()

    def _dial(self, dialer: Dialer) -> socket.socket:
        if self._closed:
            raise LbforgeError("the command has ended")
        return dialer()

    def _call(self, request: Request) -> Object:
        if request.method != "GET" and "dryRun" not in request.query:
            self.forget()
        if (left := self._until - time.monotonic()) <= 0:
            return super()._call(request)
        mine: Future[_Answer] = Future()
        key = repr((request.method, request.path, request.query, request.body))
        if (first := self._answers.setdefault(key, mine)) is mine:
            return self._share(request, mine)
        with suppress(TimeoutError):
            if isinstance(answer := first.result(left), ApiError):
                raise ApiError(answer.message, status=answer.status, reason=answer.reason)
            if answer is not None:
                return dict(json.loads(answer))
        return super()._call(request)

    def _share(self, request: Request, future: Future[_Answer]) -> Object:
        answer: _Answer = None
        try:
            found = super()._call(request)
            answer = json.dumps(found)
            self._notice_change(request.path, found)
            return found
        except ApiError as error:
            answer = error if error.status == 404 else None
            raise
        finally:
            future.set_result(answer)

    def _notice_change(self, path: str, found: Object) -> None:
        """If a read and a dry run disagree, someone else writes, and the caller will ask again."""
        version = "items" not in found and found.get("metadata", {}).get("resourceVersion")
        if version and self._versions.setdefault(path, version) != version:
            self.forget()
