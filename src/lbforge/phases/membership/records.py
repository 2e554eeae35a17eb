"""Saving one host's record alone: the rest of what the run wants may yet be refused."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from lbforge.cluster.members import voters, without_host
from lbforge.config.model import Role
from lbforge.engine.effects import Effects
from lbforge.state.model import State


def record(
    effects: Effects, name: str, *, etcd_in_transit: bool, roles: tuple[Role, ...] | None = None
) -> None:
    known = effects.want.state.hosts[name]
    host = replace(known, etcd_in_transit=etcd_in_transit, roles=roles or known.roles)

    def amend(state: State) -> State:
        uncleaned = {n: h for n, h in state.uncleaned.items() if n != name}
        return replace(state, hosts=state.hosts | {name: host}, uncleaned=uncleaned)

    _save(effects, amend)


def mark_corrupt(effects: Effects, names: Iterable[str]) -> None:
    """These and no others. Once a member has stopped, nothing else tells that it is corrupt."""
    marked = tuple(sorted(names))
    if marked != effects.want.state.corrupt_members:
        effects.amend(lambda state: replace(state, corrupt_members=marked))


def give_up_vote(effects: Effects, name: str) -> None:
    record(effects, name, etcd_in_transit=True)
    effects.lock.leave(name)


def forget(effects: Effects, name: str, *, cleaned: bool) -> None:
    _save(effects, lambda state: without_host(state, name, cleaned=cleaned))


def recall(effects: Effects, name: str) -> None:
    """An uncleaned host is one of the cluster's again, and as such is due for removal."""
    state = effects.want.state
    hosts = state.hosts | {name: state.uncleaned[name]}
    effects.aim(replace(effects.want, state=replace(state, hosts=hosts)))
    record(effects, name, etcd_in_transit=True)


def _save(effects: Effects, amend: Callable[[State], State]) -> None:
    effects.amend(amend)
    assert effects.seen.stored is not None
    effects.lock.move(voters(effects.seen.stored))
