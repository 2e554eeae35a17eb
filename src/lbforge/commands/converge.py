"""Opening a cluster for the phases of `up`: to show them, or to carry them out."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from lbforge.cluster import guards
from lbforge.cluster.begin import begin
from lbforge.cluster.certificates.adopt import require_flag_for_requests
from lbforge.cluster.connection import Effort, Session, existing_state, open_session
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.desired.restart import with_restart
from lbforge.cluster.lock import cluster_lock, lock_for
from lbforge.cluster.members import erasures, former_nodes
from lbforge.cluster.observer import Observer
from lbforge.cluster.snapshot_uploads import require_safe_schedule
from lbforge.commands.request import Outcome, Request
from lbforge.commands.up import UP
from lbforge.commands.workers_only import WORKERS_ONLY, for_workers_only, require_same_servers
from lbforge.config.addons import read_addons
from lbforge.config.model import ClusterConfig
from lbforge.engine.effects import Effects, effects_of
from lbforge.engine.erase import remove_leftovers
from lbforge.engine.etcd.restore_marker import require_no_restore
from lbforge.engine.runner import Phases, Plan, make_plan, run
from lbforge.engine.steps import alterations
from lbforge.kube.client import Object
from lbforge.phases.membership.same_members import SameMembers
from lbforge.phases.processes.restart import PlainRestart
from lbforge.progress import Progress
from lbforge.state.model import State
from lbforge.state.ownership import own_state


def converge(config: ClusterConfig, request: Request, progress: Progress) -> Outcome:
    """`up`, `upgrade` and `restart`."""
    addons, formed = _read_files(config, request, progress)
    if asked := erasures(config, formed):
        request.allow_erasures(asked)
    with open_session(config, request.transport, progress, former_nodes(config, formed)) as session:
        if _cannot_begin(session):
            # It is bound to refuse, and names more than a failure to take the lock would.
            plan_in(session, request, addons, Effort.COPY).refuse(progress.warn)
        with cluster_lock(session, request.command, state=formed) as lock:
            phases, want, observer = _begin(session, request, addons)
            if want.changes_members:
                guards.require_same_roster(config, formed, observer.seen.stored)
            with effects_of((want, observer), lock) as effects:
                take_over(effects)
                run(phases, effects, request.allow_outages)
            if want.only is None:
                return Outcome.of(effects)
            left = plan_in(session, replace(request, workers_only=False), addons)
            return replace(Outcome.of(effects), undone=alterations(left.steps))


def preview(config: ClusterConfig, request: Request, progress: Progress) -> Plan:
    """`plan`. It raises what `converge` would, as far as that can be known beforehand."""
    addons, formed = _read_files(config, request, progress)
    with open_session(config, request.transport, progress, former_nodes(config, formed)) as session:
        if not _cannot_begin(session):
            lock_for(session, request.command, state=formed)
        plan = plan_in(session, request, addons)
    plan.refuse(progress.warn)
    plan.require_completion()
    for reason in plan.seen.unreachable.values():
        progress.warn(f"left out of the plan: {reason.message}")
    return plan


def plan_in(
    session: Session, request: Request, addons: Sequence[Object], most: Effort = Effort.NONE
) -> Plan:
    phases, want, observer = _begin(session, request, addons)
    with closing(observer):
        return make_plan(phases, want, observer, most)


def take_over(effects: Effects) -> None:
    """Once the lock is ours, and whatever the phases will say: pins host keys, and clears up."""
    if effects.seen.is_new:
        effects.save()  # There is no cluster yet whose pinned versions it could disturb.
    else:
        host_keys = effects.want.state.host_keys
        effects.amend(lambda state: replace(state, host_keys=host_keys))
    remove_leftovers(effects)


def _read_files(
    config: ClusterConfig, request: Request, progress: Progress
) -> tuple[list[Object], State | None]:
    """All that needs no host. Returns the add-ons, and the state if its members may change."""
    addons = read_addons(config)
    require_safe_schedule(config)
    stored = own_state(config) if request.command == "up" else existing_state(config)
    if stored:
        guards.require_same_foundations(config, stored)
    if not request.certificates:
        require_flag_for_requests(config, stored)
        if stored:
            guards.require_unexpired(stored)
    formed = stored if request.command == "up" and stored and stored.stage == "formed" else None
    if request.workers_only and formed:
        require_same_servers(config, formed)
    elif request.workers_only:
        progress.warn("--update-only has no effect until the cluster has formed")
    return addons, formed


def _cannot_begin(session: Session) -> bool:
    """A new cluster needs every host."""
    stored = session.stored_state() if session.fleet.unreachable else None
    return bool(session.fleet.unreachable) and (stored is None or stored.stage == "planned")


def _begin(
    session: Session, request: Request, addons: Sequence[Object]
) -> tuple[Phases, Desired, Observer]:
    want, observer = begin(
        session,
        refresh=request.command == "upgrade",
        changes_members=request.command == "up",
        certificates=request.certificates,
    )
    require_no_restore(observer.seen.hosts)
    want = request.applied_to(want, addons)
    if request.restart:
        want = with_restart(want, observer.seen, request.restart)
        return (SameMembers(), PlainRestart(request.restart), *UP), want, observer
    if request.workers_only and want.changes_members:
        return WORKERS_ONLY, for_workers_only(want, observer), observer
    return UP if request.command == "up" else (SameMembers(), *UP), want, observer
