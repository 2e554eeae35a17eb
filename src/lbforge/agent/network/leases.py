"""The pod addresses that the host-local plugin has handed out, a file for each."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from lbforge.agent.files import read_file
from lbforge.agent.health import Health
from lbforge.agent_api.pod_network import LEASE_DIR, NETWORK

LEASES = Path(LEASE_DIR, NETWORK)
# services/on-host.sh leases the addresses of the pods that a reboot has ended to this owner.
BEFORE_REBOOT = "before-reboot"
# Enough to elect a controller manager, and for it to update every EndpointSlice.
HOLD_SECONDS = 180

log = logging.getLogger(__name__)


def owners(directory: Path) -> dict[Path, str]:
    """For each lease, the id of the pod's sandbox."""
    files = (path for path in directory.glob("*") if not path.name.startswith(("lock", "last_")))
    return {path: words[0] for path in files if (words := (read_file(path) or "").split())}


class HeldAddresses:
    """Frees the addresses from before a reboot, once no Service can lead to them any more."""

    def __init__(
        self,
        api_answers: Callable[[], bool],
        directory: Path = LEASES,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._api_answers = api_answers
        self._directory = directory
        self._clock = clock
        self._due = clock() + HOLD_SECONDS

    def reconcile(self) -> Health:
        if not self._api_answers():
            self._due = self._clock() + HOLD_SECONDS
        elif self._clock() >= self._due:
            for path, owner in owners(self._directory).items():
                if owner == BEFORE_REBOOT:
                    path.unlink(missing_ok=True)
                    log.info("freed %s, which a pod had before the reboot", path.name)
        return Health(True, "ok")
