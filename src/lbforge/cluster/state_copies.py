"""Keeping the copies of the state, and noticing from them that the local file is behind."""

from collections.abc import Callable, Mapping, Sequence

from lbforge.cluster.connection import Session
from lbforge.config.model import Role
from lbforge.config.paths import MARKER_NAME, state_path
from lbforge.hosts.docker import files
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each, run_each
from lbforge.plan.diff import Observed
from lbforge.state.copies import (
    COPY_NAME,
    is_behind,
    newest,
    pack_state,
    stale_state,
    unpack_state,
)
from lbforge.state.model import State


def copy_on(name: str, tree: files.Tree) -> State | None:
    return unpack_state(tree.get(COPY_NAME, (b"",))[0], f"on {name}")


def newest_copy(observed: Mapping[str, Observed], cluster_id: str) -> State | None:
    copies = (copy_on(name, seen.files) for name, seen in observed.items())
    return newest(copy for copy in copies if copy and copy.cluster_id == cluster_id)


def require_current(session: Session, local: State, observed: Mapping[str, Observed]) -> None:
    copy = newest_copy(observed, local.cluster_id)
    if copy and is_behind(local, copy):
        raise stale_state(state_path(session.config.path), local, copy)


def store_on_hosts(session: Session, state: State, hosts: Sequence[Host]) -> None:
    """With the mark that the host is ours, by which a recovery knows where to look."""
    marker = (f"{state.cluster_id}\n".encode(), 0o644)
    tree = {MARKER_NAME: marker, COPY_NAME: (pack_state(state), 0o600)}
    outcomes = attempt_each(lambda host: files.write(host, session.paths.files, tree), hosts)
    for failure in filter(None, outcomes):
        session.progress.warn(f"no copy of the state was kept: {failure.message}")


def keepers(hosts: Mapping[str, Host]) -> list[Host]:
    return [host for host in hosts.values() if Role.CONTROLPLANE in host.node.role]


def correct_copies(
    session: Session, state: State, observed: Mapping[str, Observed], check_lock: Callable[[], None]
) -> None:
    """A host that is no longer of the control plane gets an empty file."""
    hosts = session.fleet.hosts
    found = {name: copy_on(name, observed[name].files) for name in hosts}
    behind = [host for host in keepers(hosts) if found[host.name] != state]
    others = [name for name in hosts.keys() - {h.name for h in keepers(hosts)} if found[name]]
    if behind or others:
        check_lock()
    store_on_hosts(session, state, behind)
    run_each(
        lambda name: files.write(hosts[name], session.paths.files, {COPY_NAME: (b"", 0o600)}),
        others,
    )
