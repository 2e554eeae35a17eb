"""Waiting on the Kubernetes API, which may itself be away for a moment."""

from collections.abc import Callable

from lbforge.errors import LbforgeError
from lbforge.kube.client import is_passing
from lbforge.waiting import wait_until


def wait_on_api(
    obstacle: Callable[[], str | None], *, seconds: float, failure: str, key: str = ""
) -> None:
    def patient() -> str | None:
        try:
            return obstacle()
        except LbforgeError as error:
            if not is_passing(error):
                raise
            return str(error)

    wait_until(patient, seconds=seconds, failure=failure, interval=0.25, key=key)
