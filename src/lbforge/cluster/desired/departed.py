"""The cluster as it will be once hosts and roles have left, for the phases that come after."""

from dataclasses import replace

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.members import former_servers, without_host
from lbforge.cluster.observed import Observed
from lbforge.state.model import State


def after_departures(want: Desired, seen: Observed) -> Desired:
    if not want.departures:
        return want
    state = want.state
    for departure in want.departures:
        name = departure.host
        if departure.whole:
            state = without_host(state, name, cleaned=name in seen.leaving)
        elif name in seen.hosts:
            host = replace(
                state.hosts[name], roles=seen.hosts[name].node.role, etcd_in_transit=False
            )
            state = replace(state, hosts=state.hosts | {name: host})
    return with_members_of(want, state)


def with_members_of(want: Desired, state: State) -> Desired:
    servers = former_servers(want.config, state)
    cluster = replace(want.cluster, former_servers=servers, admissions=state.admissions)
    return replace(want, state=state).at(cluster)
