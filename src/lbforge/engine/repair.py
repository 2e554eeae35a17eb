"""Starting what is not running, and repairing what fails: a new cluster, a new host, or drift.

None of it disrupts anything that works, so it needs no budget, no cordon and no API.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from lbforge.cluster.deliver import deliver_for
from lbforge.cluster.run import Run
from lbforge.config.releases import minor
from lbforge.engine.health import UnhealthyError, ailments, wait_healthy
from lbforge.engine.replace import swapping, write_files
from lbforge.kube.apply import apply_all
from lbforge.kube.client import ApiError, ApiUnavailableError
from lbforge.kube.nodes import nodes_by_name
from lbforge.parallel import run_each
from lbforge.pki.keyring import now
from lbforge.plan.container import VERSION_LABEL
from lbforge.plan.diff import Action, Change
from lbforge.plan.expiry import holds_expired
from lbforge.plan.versions import numbers, running_versions
from lbforge.services import (
    agent,
    apiserver,
    backup,
    containerd,
    etcd,
    haproxy,
    keepalived,
    kube_proxy,
    kubelet,
    vips,
)
from lbforge.services.addons import rbac
from lbforge.services.controllers import CONTROLLER_MANAGER, SCHEDULER
from lbforge.waiting import DeadlineError, wait_until

# How long a running process gets to recover, now that what it depends on is well.
GRACE_SECONDS = 20
HEAD_START_SECONDS = 3

_FOUNDATIONS = (etcd.NAME, haproxy.NAME, containerd.NAME)
_API = (apiserver.NAME,)
_API_CLIENTS = (
    CONTROLLER_MANAGER,
    SCHEDULER,
    kubelet.NAME,
    agent.NAME,
    kube_proxy.NAME,
    keepalived.NAME,
    vips.NAME,
    backup.NAME,
)
NEVER_NEWER_THAN_API = (CONTROLLER_MANAGER, SCHEDULER, kubelet.NAME, kube_proxy.NAME)

Needs = dict[str, dict[str, Change]]


def revive(run: Run, names: list[str]) -> bool:
    """Whether there was anything to do."""
    needs = _needs(run, names)
    if not needs:
        return False
    _prepare(run, needs)
    _bring_up(run, "Starting etcd, load balancers and containerd", needs, _FOUNDATIONS)
    if run.state.stage == "started" and all(m.name in run.hosts for m in run.cluster.etcd_members):
        run.save(replace(run.state, stage="formed"))
    _bring_up(run, "Starting API servers", needs, _API)
    if not run.state.encryption.used:
        # Until now, settings that no API server starts with could simply be corrected.
        run.save(replace(run.state, encryption=run.state.encryption.advanced()))
    grant_rights(run)
    _bring_up(run, "Starting controllers and nodes", needs, _API_CLIENTS)
    run.look_again(needs)
    return True


def grant_rights(run: Run) -> None:
    apply_all(run.access.kube, rbac.objects(run.cluster))


def revive_etcd(run: Run, names: list[str]) -> None:
    """etcd alone, so that its members can be read and changed before all else."""
    needs = _needs(run, names, only=(etcd.NAME,))
    _prepare(run, needs)
    _bring_up(run, "Starting etcd", needs, (etcd.NAME,))
    run.look_again(needs)


def _prepare(run: Run, needs: Needs) -> None:
    deliver_for(run, [change for own in needs.values() for change in own.values()])
    if run.state.stage == "planned":
        run.save(replace(run.state, stage="started"))
    run_each(
        lambda n: write_files(run, run.hosts[n], [c.process for c in needs[n].values()]), needs
    )


def _needs(run: Run, names: list[str], only: tuple[str, ...] | None = None) -> Needs:
    started = [name for name in names if name in run.hosts and run.observed[name].containers]
    unwell = ailments(run, started, only)
    names = [name for name in names if name in run.hosts]
    changes = {(change.host, change.process.name): change for change in run.changes(names)}
    unregistered = set() if only else _unregistered(run, started)
    api_lags = api_is_older(run)

    needs: Needs = {}
    for name in names:
        for process in run.plans[name].processes.values():
            if only and process.name not in only:
                continue
            change = changes.get((name, process.name))
            if change is None or (change.running and change.action is not Action.CONFIRM):
                # A kubelet registers its Node only when it starts.
                deleted = process.name == kubelet.NAME and name in unregistered
                expired = bool(change) and holds_expired(run.observed[name], process.name, now())
                if process.name not in unwell.get(name, ()) and not (deleted or expired):
                    continue
                change = replace(
                    change or Change(name, process, Action.REPLACE),
                    action=Action.REPLACE,
                    running=not (deleted or expired),
                )
            if _is_premature(run, change, api_lags):
                if change.action is Action.CREATE:
                    continue
                # As it is, for now; its wave will bring it to the new version.
                change = Change(name, process, Action.START)
            needs.setdefault(name, {})[process.name] = change
    return needs


def api_is_older(run: Run) -> bool:
    running = running_versions(run.observed, apiserver.NAME).values()
    return any(minor(version) < minor(run.cluster.versions.kubernetes) for version in running)


def _is_premature(run: Run, change: Change, api_lags: bool) -> bool:
    """Whether repairing it at the planned version would jump the rollout's order."""
    if change.process.name != etcd.NAME:
        return (
            api_lags
            and change.process.name in NEVER_NEWER_THAN_API
            and change.action is not Action.CONFIRM
        )
    # A new etcd minor cannot be undone, so it waits for the snapshot.
    current = run.observed[change.host].containers.get(etcd.NAME)
    version = current["Config"]["Labels"][VERSION_LABEL] if current else change.process.version
    return numbers(version)[:2] != numbers(change.process.version)[:2]


def _unregistered(run: Run, names: Collection[str]) -> set[str]:
    try:
        return set(names) - nodes_by_name(run.access.kube).keys() if names else set()
    except (ApiError, ApiUnavailableError):
        return set()


def _bring_up(run: Run, title: str, needs: Needs, processes: tuple[str, ...]) -> None:
    due = {name: [own[p] for p in processes if p in own] for name, own in needs.items()}
    if hosts := [name for name in due if due[name]]:
        run.progress.phase(title)
        run_each(lambda name: _bring_up_host(run, name, due[name]), hosts)


def _bring_up_host(run: Run, name: str, changes: list[Change]) -> None:
    with swapping(run, run.hosts[name]) as swap:
        begun = []
        for change in changes:
            doubtful = change.running and change.action is Action.REPLACE
            if not (doubtful and _recovers(run, change)):
                swap.begin(replace(change, running=False))
                begun.append(change.process)
                if change.process.name == CONTROLLER_MANAGER and change.action is Action.CREATE:
                    _give_head_start(run, change)
        for process in begun:
            swap.prove(process)
        swap.prove_node(ready=False)


def _give_head_start(run: Run, change: Change) -> None:
    """Every Node waits for its pod range from the controller manager.

    Once that answers, it spends seconds on its own rate limit, which the others can use to start.
    """
    host, probe = run.hosts[change.host], change.process.probe
    with suppress(DeadlineError):
        wait_until(
            lambda: run.access.ailment(host, probe), seconds=HEAD_START_SECONDS, failure="slow"
        )


def _recovers(run: Run, change: Change) -> bool:
    container = run.observed[change.host].containers[change.process.name]
    run.progress.host(
        change.host, f"{change.process.name} is not well; giving it {GRACE_SECONDS} s"
    )
    try:
        wait_healthy(run, run.hosts[change.host], change.process, container["Id"], GRACE_SECONDS)
    except UnhealthyError:
        return False
    return True
