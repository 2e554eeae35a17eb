"""Bringing the hosts that are in the cluster to the plan: first repairs, then the rollout."""

from dataclasses import dataclass, replace

from lbforge.cluster.deliver import deliver_for
from lbforge.cluster.run import Run
from lbforge.cluster.strategy import Strategy
from lbforge.config.model import Role
from lbforge.engine.node_out import ROLLOUT
from lbforge.engine.nodes import settle_nodes
from lbforge.engine.repair import NEVER_NEWER_THAN_API, api_is_older, grant_rights, revive
from lbforge.engine.rollout import check_rollout, roll_wave
from lbforge.engine.snapshot import take_snapshot
from lbforge.errors import InputError, LbforgeError, RefusedError
from lbforge.images.catalog import image_set
from lbforge.kube.nodes import cordon_owner, nodes_by_name, uncordon, why_not_ready
from lbforge.plan.diff import Action, Change, Difference
from lbforge.plan.versions import etcd_path, numbers, running_versions
from lbforge.plan.waves import ETCD, STAGES, Stage, Wave, plan_waves
from lbforge.services import etcd
from lbforge.services.cluster import Cluster


@dataclass(frozen=True)
class Restart:
    """Replace these although they match the plan. Empty means all."""

    processes: frozenset[str]
    hosts: frozenset[str]


def update(run: Run, strategy: Strategy, restart: Restart | None) -> None:
    if restart:
        _require_plain_restart(run, strategy, restart)
    steps = etcd_steps(run)
    run.aim_at(steps[0])
    _repair(run)
    run.aim_at(steps[-1])
    waves = due_waves(run, strategy, restart)
    if waves:
        _require_whole_planes(run, waves)
        check_rollout(run, waves, strategy)
        for step in steps:
            run.aim_at(step)
            deliver_for(run, [*run.changes(run.members), *(_changes_in(waves) if restart else ())])
    # Only now, so that a request that was refused does not become the pinned version.
    run.save()
    if waves:
        _roll_out(run, steps, strategy, restart)
    # What had to wait for the API servers, or went down meanwhile.
    if any(change.action is not Action.RELOAD for change in run.changes(run.members)):
        _repair(run)


def _roll_out(run: Run, steps: list[Cluster], strategy: Strategy, restart: Restart | None) -> None:
    snapshot = take_snapshot(run)
    # A new agent may need rights that the old one did not.
    grant_rights(run)
    try:
        for step in steps:
            run.aim_at(step)
            for stage in STAGES if step is steps[-1] else (ETCD,):
                _roll(run, stage, strategy, restart)
    except LbforgeError as error:
        if snapshot:
            error.details += (f"the etcd snapshot from before this rollout: {snapshot}",)
        raise


def etcd_steps(run: Run) -> list[Cluster]:
    """The cluster as it should be, after the etcd patch release that it may have to go through."""
    final, running = run.cluster, list(running_versions(run.observed, etcd.NAME).values())
    if not running and run.stored and run.stored.stage == "formed":
        running = [run.stored.software.versions.etcd]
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


def _require_plain_restart(run: Run, strategy: Strategy, restart: Restart) -> None:
    if not any(
        _covers(restart, host, name) for host in run.plans for name in run.plans[host].processes
    ):
        raise InputError("none of these hosts runs any of these services")
    # Those it covers may be left from an interrupted restart, or be drift that it will mend.
    others = [
        f"{host}: {change.process.name}"
        for wave in due_waves(run, strategy)
        for host, changes in wave.changes.items()
        for change in changes
        if not _covers(restart, host, change.process.name)
        or change.process.version != run.observed[host].version_of(change.process.name)
    ]
    if others:
        raise RefusedError(
            "the file asks for more than a restart:",
            details=others,
            hint="see `lbforge plan`, then run `lbforge up`",
        )


def _roll(run: Run, stage: Stage, strategy: Strategy, restart: Restart | None) -> None:
    for wave in due_waves(run, strategy, restart):
        if wave.stage is stage:
            _require_whole_planes(run, [wave])
            api_lagged = api_is_older(run)
            roll_wave(run, wave, strategy)
            if api_lagged and not api_is_older(run):
                _repair(run)


def _changes_in(waves: list[Wave]) -> list[Change]:
    return [change for wave in waves for changes in wave.changes.values() for change in changes]


def _require_whole_planes(run: Run, waves: list[Wave]) -> None:
    """A minor may change only if nothing that it depends on can be left behind unseen."""
    for change in _changes_in(waves):
        name, old = change.process.name, run.observed[change.host].version_of(change.process.name)
        if (
            name in (etcd.NAME, *NEVER_NEWER_THAN_API)
            and old
            and numbers(old)[:2] != numbers(change.process.version)[:2]
        ):
            role = Role.ETCD if name == etcd.NAME else Role.CONTROLPLANE
            plane = {node.name for node in run.config.with_role(role)} - run.newcomers
            if missing := sorted(plane - run.hosts.keys()):
                raise RefusedError(
                    f"a new minor of {name} needs every {role} host, "
                    f"and {', '.join(missing)} cannot be reached",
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
