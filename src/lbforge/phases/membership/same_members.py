"""Only `up` changes a cluster's members."""

from collections.abc import Iterator

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.phase import Check, Problem
from lbforge.errors import RefusedError


class SameMembers(Check):
    title = "the cluster's members"

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        stored = seen.stored.hosts if seen.stored else {}
        before = {name: host.roles for name, host in stored.items()}
        changed = {
            name for name, host in want.state.hosts.items() if before.get(name) != host.roles
        }
        changed |= {name for name, host in stored.items() if host.etcd_in_transit}
        if changed := changed | seen.newcomers:
            yield RefusedError(
                f"the file adds these hosts or changes their roles: {', '.join(sorted(changed))}",
                hint="only `lbforge up` changes a cluster's members",
            )
