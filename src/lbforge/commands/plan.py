"""`plan`: what `up` would do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lbforge.cluster.certificates.directory import CertDirectory
from lbforge.cluster.connection import Session, Trust, open_session
from lbforge.cluster.desired import imagine_cluster
from lbforge.cluster.members import former_nodes
from lbforge.cluster.run import Run, begin_run
from lbforge.cluster.strategy import Strategy
from lbforge.commands.pending import pending_objects
from lbforge.commands.up import check_versions
from lbforge.config.model import ClusterConfig
from lbforge.config.releases import untested_notice
from lbforge.config.sections.addons import read_addons
from lbforge.engine.budget import hosts_out, shortfalls
from lbforge.engine.rollout import leader_of
from lbforge.errors import RefusedError
from lbforge.kube.client import ApiUnavailableError, Object
from lbforge.phases.membership.moves import survey
from lbforge.phases.preflight.hosts import preflight
from lbforge.phases.processes import due_waves
from lbforge.phases.snapshots.uploads import require_safe_schedule
from lbforge.plan.coordinator import batches
from lbforge.plan.diff import Change
from lbforge.plan.hosts import HostPlan, plan_hosts
from lbforge.plan.membership import Step
from lbforge.progress import Progress
from lbforge.state.ownership import own_state


@dataclass(frozen=True)
class WavePreview:
    title: str
    disrupts: str
    batches: list[list[str]]
    drained: list[str]


@dataclass(frozen=True)
class Preview:
    plans: Mapping[str, HostPlan]
    changes: Sequence[Change] | None = None
    """None when offline."""
    objects: Sequence[str] = ()
    waves: Sequence[WavePreview] = ()
    unreachable: Sequence[str] = ()
    steps: Sequence[Step] = ()


def preview_offline(config: ClusterConfig, progress: Progress) -> Preview:
    read_addons(config, fetch_urls=False)
    cluster = imagine_cluster(config, own_state(config))
    for warning in filter(None, [*config.warnings, untested_notice(cluster.versions)]):
        progress.warn(warning)
    return Preview(plan_hosts(cluster))


def preview(
    config: ClusterConfig,
    trust: Trust,
    strategy: Strategy,
    progress: Progress,
    *,
    refresh: bool = False,
    certificates: CertDirectory | None = None,
) -> Preview:
    addons = read_addons(config)
    require_safe_schedule(config)
    former = [] if refresh else former_nodes(config, own_state(config))
    with open_session(config, trust, progress, former) as session:
        return preview_in(session, strategy, addons, refresh=refresh, certificates=certificates)


def preview_in(
    session: Session,
    strategy: Strategy,
    addons: Sequence[Object],
    *,
    refresh: bool = False,
    certificates: CertDirectory | None = None,
) -> Preview:
    run = begin_run(session, refresh=refresh, reshapes=not refresh, certificates=certificates)
    check_versions(run)
    preflight(run, check_ports=False)
    if not run.hosts:
        details = dict.fromkeys(map(str, session.fleet.unreachable.values()))
        raise RefusedError("no host can be reached:", details=details)
    for reason in session.fleet.unreachable.values():
        run.progress.warn(f"left out of the plan: {reason.message}")
    steps = survey(run, strategy, repair=False).steps
    objects = pending_objects(run, addons)
    changes = run.changes(run.hosts)
    unreachable = list(session.fleet.unreachable)
    return Preview(run.plans, changes, objects, _waves(run, strategy), unreachable, steps)


def _waves(run: Run, strategy: Strategy) -> list[WavePreview]:
    waves, budget = due_waves(run, strategy), strategy.budget(run)
    try:
        out = hosts_out(run) if waves else {}
    except ApiUnavailableError:
        out = {}
    if sums := shortfalls(budget, (host for wave in waves for host in wave.changes), out):
        run.progress.warn(f"the rollout would be refused as things stand: {'; '.join(sums)}")
        out = {}
    return [
        WavePreview(
            wave.stage.title,
            wave.stage.disrupts,
            batches(wave.coordinator(budget, last=leader_of(run, wave)), out),
            strategy.drained_in(run, wave),
        )
        for wave in waves
    ]
