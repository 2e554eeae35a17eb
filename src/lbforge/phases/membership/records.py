"""Saving one host's record alone: the rest of what the run wants may yet be refused."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from lbforge.cluster.members import voters
from lbforge.cluster.run import Run
from lbforge.config.model import Role
from lbforge.hosts.ssh.routes import pin_name
from lbforge.state.model import State, StoredHost

UNCLEANED_KEPT = 20


def record(
    run: Run, name: str, *, etcd_in_transit: bool, roles: tuple[Role, ...] | None = None
) -> None:
    known = run.state.hosts[name]
    host = replace(known, etcd_in_transit=etcd_in_transit, roles=roles or known.roles)

    def amend(state: State) -> State:
        uncleaned = {n: h for n, h in state.uncleaned.items() if n != name}
        return replace(state, hosts=state.hosts | {name: host}, uncleaned=uncleaned)

    _save(run, amend)


def mark_corrupt(run: Run, names: Iterable[str]) -> None:
    """These and no others. Once a member has stopped, nothing else tells that it is corrupt."""
    marked = tuple(sorted(names))
    if marked != run.state.corrupt_members:
        run.save_only(lambda state: replace(state, corrupt_members=marked))


def give_up_vote(run: Run, name: str) -> None:
    record(run, name, etcd_in_transit=True)
    if run.lock:
        run.lock.leave(name)


def forget(run: Run, name: str, *, cleaned: bool) -> None:
    """With its host key, as the address may go to another machine."""
    host = run.state.hosts[name]

    def amend(state: State) -> State:
        hosts = {n: h for n, h in state.hosts.items() if n != name}
        keys = {pin: key for pin, key in state.host_keys.items() if pin != _pin(host)}
        uncleaned = state.uncleaned if cleaned else state.uncleaned | {name: host}
        latest = dict(list(uncleaned.items())[-UNCLEANED_KEPT:])
        admissions = state.admissions.without_hosts([name])
        return replace(state, hosts=hosts, host_keys=keys, uncleaned=latest, admissions=admissions)

    _save(run, amend)


def recall(run: Run, name: str) -> None:
    """An uncleaned host is one of the cluster's again, and as such is due for removal."""
    run.state = replace(run.state, hosts=run.state.hosts | {name: run.state.uncleaned[name]})
    record(run, name, etcd_in_transit=True)


def _pin(host: StoredHost) -> str:
    return pin_name(host.address, host.login.port if host.login else 22)


def _save(run: Run, amend: Callable[[State], State]) -> None:
    run.save_only(amend)
    if run.lock and run.stored:
        run.lock.move(voters(run.stored))
