"""The pod addresses that the host-local plugin has handed out, a file for each."""

import logging
import time
from collections.abc import Callable
from ipaddress import IPv4Network
from pathlib import Path

from lbforge.agent.files import read_file
from lbforge.agent.health import Health
from lbforge.agent_api.pod_network import LEASE_DIR, NETWORK

LEASES = Path(LEASE_DIR, NETWORK)
# services/on-host.sh leases the addresses of the pods that a reboot has ended to this owner.
BEFORE_REBOOT = "before-reboot"
# Enough to elect a controller manager, and for it to update every EndpointSlice.
HOLD_SECONDS = 180
# Pods are waiting for an address.
HOLD_SECONDS_IF_FULL = 30

log = logging.getLogger(__name__)


def owners(directory: Path) -> dict[Path, str]:
    """For each lease, the id of the pod's sandbox."""
    files = (path for path in directory.glob("*") if not path.name.startswith(("lock", "last_")))
    return {path: words[0] for path in files if (words := (read_file(path) or "").split())}


class HeldAddresses:
    """Frees the addresses from before a reboot, once no Service can lead to them any more."""

    def __init__(
        self,
        pod_cidr: Callable[[], IPv4Network | None],
        directory: Path = LEASES,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`pod_cidr` gives the Node's range, and None while the API does not answer."""
        self._pod_cidr = pod_cidr
        self._directory = directory
        self._clock = clock
        self._since = clock()

    def reconcile(self) -> Health:
        if (pod_cidr := self._pod_cidr()) is None:
            self._since = self._clock()
            return Health(True, "ok")
        leases = owners(self._directory)
        # Less the range's first and last address, and the bridge's.
        is_full = sum("." in path.name for path in leases) >= pod_cidr.num_addresses - 3
        if self._clock() - self._since >= (HOLD_SECONDS_IF_FULL if is_full else HOLD_SECONDS):
            for path, owner in leases.items():
                if owner == BEFORE_REBOOT:
                    path.unlink(missing_ok=True)
                    log.info("freed %s, which a pod had before the reboot", path.name)
        return Health(True, "ok")
