"""Nothing is taken out of service while a link between etcd's members is broken."""

from collections.abc import Iterator

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.config.model import Role
from lbforge.engine.etcd.links import cut_off_members, etcd_links, refusal_across
from lbforge.engine.phase import Caution, Check, Deferred, Problem
from lbforge.engine.repair import REPAIR_FACTS
from lbforge.phases.processes.repair import first_repairs
from lbforge.phases.processes.waves import waves_after_repairs


class EtcdLinks(Check):
    title = "the links between etcd's members"
    facts = REPAIR_FACTS

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        if not (links := seen[etcd_links]):
            return
        leaves = any(Role.ETCD in departure.roles for departure in want.departures)
        if not (leaves or cut_off_members(seen) or waves_after_repairs(want, seen)):
            yield from (Caution(str(link)) for link in links)
        elif first_repairs(want, seen):
            yield Deferred(refusal_across(links))
        else:
            yield refusal_across(links)
