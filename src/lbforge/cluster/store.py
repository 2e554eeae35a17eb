"""Writing the state and its copies, and noticing from them that the local file is behind."""

from collections.abc import Iterable, Mapping

from lbforge.cluster.connection import Session
from lbforge.cluster.observed import Observed, ObservedHost
from lbforge.config.model import Role
from lbforge.config.paths import MARKER_NAME, state_path
from lbforge.hosts.docker import files
from lbforge.parallel import attempt_each
from lbforge.plan.diff import Deployed
from lbforge.state.copies import (
    COPY_NAME,
    is_behind,
    newest,
    pack_state,
    stale_state,
    unpack_state,
)
from lbforge.state.model import State
from lbforge.state.store import save_state


def copy_on(name: str, tree: files.Tree) -> State | None:
    return unpack_state(tree.get(COPY_NAME, (b"",))[0], f"on {name}")


def newest_copy(observed: Mapping[str, Deployed], cluster_id: str) -> State | None:
    copies = (copy_on(name, seen.files) for name, seen in observed.items())
    return newest(copy for copy in copies if copy and copy.cluster_id == cluster_id)


def require_current(session: Session, local: State, observed: Mapping[str, Deployed]) -> None:
    copy = newest_copy(observed, local.cluster_id)
    if copy and is_behind(local, copy):
        raise stale_state(state_path(session.config.path), local, copy)


def store_on_hosts(session: Session, state: State, names: Iterable[str]) -> None:
    """With the mark that the host is ours, by which a recovery knows where to look."""
    marker = (f"{state.cluster_id}\n".encode(), 0o644)
    tree = {MARKER_NAME: marker, COPY_NAME: (pack_state(state), 0o600)}
    hosts = session.fleet.hosts | session.former.hosts
    outcomes = attempt_each(lambda n: files.write(hosts[n], session.paths.files, tree), names)
    for failure in filter(None, outcomes):
        session.progress.warn(f"no copy of the state was kept: {failure.message}")


def keepers(hosts: Mapping[str, ObservedHost]) -> list[str]:
    """Those that are to have a copy."""
    return [name for name, host in hosts.items() if Role.CONTROLPLANE in host.node.role]


class StateStore:
    """The hosts get each write before what depends on it: in a pipeline, the file may not last."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._marked: set[str] = set()
        """The hosts that are known to be ours."""

    def write(self, state: State, seen: Observed) -> State:
        """Returns it as it is on disk."""
        state = save_state(state_path(self._session.config.path), state)
        if state.stage in ("planned", "removing"):
            return state
        # Never a host that preflight may yet find to be someone else's.
        self._marked |= {n for n, h in seen.hosts.items() if seen.is_new or MARKER_NAME in h.files}
        outgoing = [
            name
            for name, host in {**seen.hosts, **seen.leaving}.items()
            if host.facts.cluster_id == state.cluster_id
            and name in state.hosts
            and Role.CONTROLPLANE in state.hosts[name].roles
        ]
        staying = [name for name in keepers(seen.hosts) if name in self._marked]
        store_on_hosts(self._session, state, staying or outgoing)
        return state
