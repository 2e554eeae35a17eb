"""How long `status` waits. What is down must not hold it up; what is far or busy is not down."""

import time
from dataclasses import dataclass, field

from lbforge.commands.status.survey import Survey
from lbforge.hosts.fleet import Fleet

# With every process well, what is still out is large or far, such as the hash of etcd's data.
WHEN_WELL_SECONDS = 20
# Few questions take more round trips than a login.
_LOGINS_OF_GRACE = 3


@dataclass(frozen=True)
class Patience:
    silence: float
    """Seconds after which a silent host counts as unreachable."""
    started: float = field(default_factory=time.monotonic)

    def survey(self, fleet: Fleet) -> Survey:
        slowest = max((host.login_seconds for host in fleet.hosts.values()), default=0)
        grace = max(self.silence / 2, _LOGINS_OF_GRACE * slowest)
        return Survey(self.started + 1.6 * self.silence, grace)
