"""Bringing the hosts that are in the cluster to the plan: first repairs, then the rollout."""

from dataclasses import dataclass, replace

from lbforge.config.model import Role
from lbforge.config.releases import minor
from lbforge.errors import LbforgeError
from lbforge.images.catalog import image_set
from lbforge.kube.nodes import cordon_owner, nodes_by_name, uncordon, why_not_ready
from lbforge.operations.deliver import deliver_for
from lbforge.operations.disrupt import ROLLOUT
from lbforge.operations.nodes import settle_nodes
from lbforge.operations.revive import revive
from lbforge.operations.rollout import check_rollout, roll_wave
from lbforge.operations.run import Run
from lbforge.operations.snapshot import take_snapshot
from lbforge.operations.strategy import Strategy
from lbforge.plan.diff import Action, Change, Difference
from lbforge.plan.versions import etcd_path, running_versions
from lbforge.plan.waves import API_SERVERS, ETCD, STAGES, Stage, Wave, plan_waves
from lbforge.services import apiserver, etcd
from lbforge.services.cluster import Cluster


@dataclass(frozen=True)
class Restart:
    """Replace these although they match the plan. Empty means all."""

    processes: frozenset[str]
    hosts: frozenset[str]


def update(run: Run, strategy: Strategy, restart: Restart | None) -> None:
    steps = etcd_steps(run)
    run.aim_at(steps[0])
    _repair(run)
    run.aim_at(steps[-1])
    waves = due_waves(run, strategy, restart)
    if waves:
        check_rollout(run, waves, strategy)
    # Only now, so that a request that was refused does not become the pinned version.
    run.save()
    if not waves:
        return

    for step in steps:
        run.aim_at(step)
        deliver_for(run, run.changes(run.members))
    snapshot = take_snapshot(run)
    try:
        for step in steps:
            run.aim_at(step)
            for stage in STAGES if step is steps[-1] else (ETCD,):
                _roll(run, stage, strategy, restart)
    except LbforgeError as error:
        error.details = (*error.details, f"the etcd snapshot from before this rollout: {snapshot}")
        raise


def etcd_steps(run: Run) -> list[Cluster]:
    """The cluster as it should be, after the etcd patch release that it may have to go through."""
    final, running = run.cluster, running_versions(run.observed, etcd.NAME).values()
    detours = []
    for version in etcd_path(run.config, final.versions.etcd, running)[:-1]:
        versions = replace(final.versions, etcd=version)
        images = {**final.images, "etcd": image_set(versions, run.config.images)["etcd"]}
        detours.append(replace(final, versions=versions, images=images))
    return [*detours, final]


def due_waves(run: Run, strategy: Strategy, restart: Restart | None = None) -> list[Wave]:
    changes = {(change.host, change.process.name): change for change in run.changes(run.members)}
    fresh = {(change.host, change.process.name) for change in run.applied}
    asked = (Difference("restart", None, "asked for"),)
    for name in run.members if restart else ():
        for process in run.plans[name].processes.values():
            key, pending = (name, process.name), changes.get((name, process.name))
            if (
                restart
                and _covers(restart, *key)
                and key not in fresh
                and (pending is None or pending.action is Action.RELOAD)
            ):
                changes[key] = Change(name, process, Action.REPLACE, asked, running=True)
    return plan_waves(changes.values(), strategy.budget(run))


def _covers(restart: Restart, host: str, process: str) -> bool:
    return host in (restart.hosts or {host}) and process in (restart.processes or {process})


def _roll(run: Run, stage: Stage, strategy: Strategy, restart: Restart | None) -> None:
    for wave in due_waves(run, strategy, restart):
        if wave.stage is stage:
            older_api = _api_is_older(run)
            roll_wave(run, wave, strategy)
            if stage is API_SERVERS and older_api:
                _require_all_api_servers(run)
                _repair(run)


def _api_is_older(run: Run) -> bool:
    running = running_versions(run.observed, apiserver.NAME).values()
    return any(minor(version) < minor(run.cluster.versions.kubernetes) for version in running)


def _require_all_api_servers(run: Run) -> None:
    missed = [
        n.name
        for n in run.config.with_role(Role.CONTROLPLANE)
        if n.name not in {*run.hosts, *run.newcomers}
    ]
    if missed:
        raise LbforgeError(
            f"the API server on {', '.join(missed)} was skipped; nothing may be newer than it",
            hint="run the same command again when it is back",
        )


def _repair(run: Run) -> None:
    before = len(run.applied)
    if revive(run, run.members) and run.state.stage == "formed":
        settle_nodes(run, {change.host for change in run.applied[before:]})
    for name, node in nodes_by_name(run.access.kube).items():
        if name in run.hosts and cordon_owner(node) == ROLLOUT and not why_not_ready(node):
            run.check_lock()
            run.progress.host(name, "lifting the cordon of an interrupted run")
            uncordon(run.access.kube, name, [ROLLOUT])
