"""How long `status` waits. What is down must not hold it up; what is far or busy is not down."""

import time
from dataclasses import dataclass, field

from lbforge.commands.status.survey import Survey
from lbforge.hosts.fleet import Fleet

# It outlasts every question's own limit, and the API's client going round a server that hangs.
WHEN_WELL_SECONDS = 30
# Few questions take more round trips than a login.
_LOGINS_OF_GRACE = 3


@dataclass(frozen=True)
class Patience:
    silence: float
    """Seconds after which a host that accepts no connection counts as unreachable."""
    started: float = field(default_factory=time.monotonic)

    def survey(self, fleet: Fleet) -> Survey:
        slowest = max((host.login_seconds for host in fleet.hosts.values()), default=0)
        grace = max(self.silence / 2, _LOGINS_OF_GRACE * slowest)
        return Survey(self.started + 1.7 * self.silence, grace, max(grace, WHEN_WELL_SECONDS))
