"""A Kubernetes client that can be asked ahead of need."""

import json
import time
from concurrent.futures import Future
from contextlib import suppress

from lbforge.kube.client import ApiError, Object
from lbforge.kube.wire import Request
from lbforge.management.traced_client import TracedKubeClient

_Answer = str | ApiError | None
"""JSON, "not found", or nothing worth remembering."""


class RememberingKubeClient(TracedKubeClient):
    _until = 0.0
    _answers: dict[str, Future[_Answer]]

    def remember(self, seconds: float) -> None:
        """For this long, or until the first write, each read is sent only once."""
        self._answers = {}
        self._until = time.monotonic() + seconds

    def forget(self) -> None:
        self._until = 0.0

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
            return found
        except ApiError as error:
            answer = error if error.status == 404 else None
            raise
        finally:
            future.set_result(answer)
