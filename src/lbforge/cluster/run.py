"""What every phase of a command works with: the plan, and what the hosts were last seen to hold."""

import operator
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from lbforge.cluster import guards
from lbforge.cluster.certificates.adopt import with_certificates
from lbforge.cluster.certificates.directory import CertDirectory
from lbforge.cluster.clients import Access
from lbforge.cluster.connection import Session, existing_state
from lbforge.cluster.desired import describe_cluster, desired_state
from lbforge.cluster.desired_encryption import with_encryption
from lbforge.cluster.lock import ClusterLock
from lbforge.cluster.members import departures, in_transition
from lbforge.cluster.observe import observe
from lbforge.cluster.state_copies import (
    correct_copies,
    keepers,
    require_current,
    store_on_hosts,
)
from lbforge.config.model import ClusterConfig, Role
from lbforge.config.paths import MARKER_NAME, state_path
from lbforge.hosts.host import Host
from lbforge.pki.keyring import Keyring
from lbforge.plan.diff import Change, Observed, diff_host, is_running
from lbforge.plan.hosts import HostPlan, plan_hosts
from lbforge.plan.membership import Step, with_etcd_servers
from lbforge.progress import Progress
from lbforge.services import apiserver
from lbforge.services.cluster import Cluster
from lbforge.state.model import State
from lbforge.state.store import save_state


@dataclass
class Run:
    session: Session
    stored: State | None
    """As it is on disk."""
    state: State
    """As this run wants it."""
    cluster: Cluster
    plans: dict[str, HostPlan]
    observed: dict[str, Observed]
    access: Access
    newcomers: frozenset[str]
    """Hosts that have yet to join a cluster that exists."""
    check_lock: Callable[[], None]
    applied: list[Change] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    """Those changed in a management cluster."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    marked: set[str] = field(default_factory=set)
    """The hosts that are known to be ours."""
    reshapes: bool = False
    """Whether it may change the members of a cluster that has formed."""
    steps: list[Step] = field(default_factory=list)
    """The changes of membership that it has made."""
    lock: ClusterLock | None = None
    """For a change of members, which moves it."""
    _diffs: dict[str, tuple[tuple[object, ...], list[Change]]] = field(default_factory=dict)
    """Each host's last diff, and what it was made from. Most phases ask for it."""

    @property
    def config(self) -> ClusterConfig:
        return self.session.config

    @property
    def progress(self) -> Progress:
        return self.session.progress

    @property
    def hosts(self) -> dict[str, Host]:
        """Those that can be reached."""
        return self.session.fleet.hosts

    @property
    def members(self) -> list[str]:
        """The reachable hosts that are part of the cluster already."""
        return [name for name in self.hosts if name not in self.newcomers]

    def changes(self, names: Iterable[str]) -> list[Change]:
        found = []
        for name in names:
            subject = (self.cluster, self.plans[name], self.observed[name])
            known = self._diffs.get(name)
            if not (known and all(map(operator.is_, known[0], subject))):
                known = subject, with_etcd_servers(*subject, diff_host(*subject))
                self._diffs[name] = known
            found += known[1]
        return found

    def look_again(self, names: Iterable[str]) -> None:
        self.observed |= observe(self.session, self.state.cluster_id, names)

    def aim_at(self, cluster: Cluster) -> None:
        if cluster is not self.cluster:
            self.cluster, self.plans = cluster, plan_hosts(cluster)

    def save(self, state: State | None = None) -> None:
        self.state = state or self.state
        if self.state != self.stored:
            self.store(self.state)

    def save_only(self, amend: Callable[[State], State]) -> None:
        """Without the rest of what this run wants, which may yet be refused."""
        assert self.stored is not None
        self.state = amend(self.state)
        if (wanted := amend(self.stored)) != self.stored:
            self.store(wanted)

    def save_keyring(self, keyring: Keyring) -> None:
        self.save_only(lambda state: replace(state, keyring=keyring))

    def save_host_keys(self) -> None:
        """With them goes the rest only while there is no cluster whose pins it could disturb."""
        if self.stored is None or self.stored.stage == "planned":
            self.save()
        else:
            self.save_only(lambda state: replace(state, host_keys=self.state.host_keys))

    def copy_state(self) -> None:
        """To the hosts that had yet to join or could not be reached."""
        assert self.stored is not None
        correct_copies(self.session, self.stored, self.observed, self.check_lock)

    def store(self, state: State) -> None:
        """The hosts get it before what depends on it: in a pipeline, the file may not last."""
        self.check_lock()
        is_first = self.stored is None or self.stored.stage == "planned"
        self.stored = save_state(state_path(self.config.path), state)
        self.state = replace(self.state, generation=self.stored.generation)
        if state.stage == "planned":
            return
        # Never a host that preflight may yet find to be someone else's.
        self.marked |= {n for n in self.hosts if is_first or MARKER_NAME in self.observed[n].files}
        hosts = [host for host in keepers(self.hosts) if host.name in self.marked]
        leaving = [host for host in self.session.former.hosts.values() if host.name in state.hosts]
        outgoing = [
            host
            for host in (*self.hosts.values(), *leaving)
            if host.facts.cluster_id == state.cluster_id
            and host.name in state.hosts
            and Role.CONTROLPLANE in state.hosts[host.name].roles
        ]
        store_on_hosts(self.session, self.stored, hosts or outgoing)


def _api_serves(session: Session, stored: State, observed: dict[str, Observed]) -> bool:
    """Running is not enough: settings with which no server gets ready may still be corrected."""
    running = [n for n, seen in observed.items() if is_running(seen.containers.get(apiserver.NAME))]
    if not running:
        return False
    access = Access(session.config, session.fleet, stored.keyring)
    return any(access.ailment(session.fleet.hosts[n], apiserver.PROBE) is None for n in running)


def run_as_stored(session: Session, check_lock: Callable[[], None]) -> Run:
    """With no plan, for a command that changes no process and so need not mind the file."""
    stored = existing_state(session.config)
    observed = observe(session, stored.cluster_id) | observe(session.of_former(), stored.cluster_id)
    require_current(session, stored, observed)
    access = Access(session.config, session.fleet, stored.keyring, keepers(session.former.hosts))
    cluster = describe_cluster(session, stored)
    return Run(session, stored, stored, cluster, {}, observed, access, frozenset(), check_lock)


def begin_run(
    session: Session,
    check_lock: Callable[[], None] = lambda: None,
    *,
    refresh: bool = False,
    reshapes: bool = False,
    certificates: CertDirectory | None = None,
) -> Run:
    """Observe and plan. Changes nothing, here or on the hosts."""
    stored = session.stored_state()
    if stored:
        guards.require_same_foundations(session.config, stored)
    observed = observe(session, stored.cluster_id if stored else None)
    if stored is None:
        guards.require_state_for_hosts(session, observed)
    elif stored.stage == "planned":
        guards.require_nothing_started(session, observed)
    else:
        leaving = [host.name for host in keepers(session.former.hosts)]
        former = observe(session.of_former(), stored.cluster_id, leaving)
        require_current(session, stored, observed | former)
    state = desired_state(session, stored, refresh=refresh)
    if stored and not stored.encryption.used and _api_serves(session, stored, observed):
        # The first `up` was interrupted before it could note that data is written with this.
        state = replace(state, encryption=stored.encryption.advanced())
    state = with_encryption(session.config, state, observed)
    reshapes = reshapes and state.stage == "formed"
    if stored:
        guards.require_same_addresses(stored, state)
        if reshapes:
            state = in_transition(stored, state)
        else:
            guards.require_supported_membership(stored, state)
    bare = [
        name
        for name, seen in observed.items()
        if not seen.containers and MARKER_NAME not in seen.files
    ]
    absent = {name for name in session.fleet.unreachable if stored and name not in stored.hosts}
    if stored and state.stage == "formed":
        # The machine that had the name before may still have its certificates.
        known = (name for name in bare if name in stored.hosts)
        moved = [name for name in known if stored.hosts[name].ip != state.hosts[name].ip]
        state = replace(state, admissions=state.admissions.without_hosts(moved))
        # A new host that has never answered is no member, and its address is not known for sure.
        state = replace(
            state, hosts={n: host for n, host in state.hosts.items() if n not in absent}
        )
        if state.endpoint:
            present = tuple(name for name in state.endpoint.seniority if name not in absent)
            state = replace(state, endpoint=replace(state.endpoint, seniority=present))
    state = with_certificates(session, state, certificates, live=state.stage != "planned")
    cluster = describe_cluster(session, state)
    newcomers = frozenset([*bare, *absent] if state.stage == "formed" else ())
    reachable = session.fleet.hosts | session.former.hosts
    outgoing = [
        reachable[d.host]
        for d in departures(session.config, state)
        if Role.CONTROLPLANE in d.roles and d.host in reachable
    ]
    access = Access(session.config, session.fleet, state.keyring, outgoing)
    return Run(
        session,
        stored,
        state,
        cluster,
        plan_hosts(cluster),
        observed,
        access,
        newcomers,
        check_lock,
        reshapes=reshapes,
    )
