"""Refusing flags, variables and mounts that would part a live cluster from its data or tokens."""

from dataclasses import replace

from lbforge.cluster.run import Run
from lbforge.errors import RefusedError
from lbforge.plan.container import previous_name
from lbforge.plan.data_flags import (
    AUDIENCES,
    ISSUER,
    PROCESSES,
    SERVERS,
    WAL,
    DataFlags,
    Launch,
    has_unmounted_wal,
    unsafe_changes,
)
from lbforge.plan.diff import Action
from lbforge.services import apiserver, etcd, kubelet
from lbforge.services.api import encryption
from lbforge.services.controllers import CONTROLLER_MANAGER
from lbforge.services.process import Process
from lbforge.state.model import State

_ADVICE = {
    ISSUER: "list the new issuer after the old one in extra_args_array, and run `lbforge up`; "
    "then swap the two, and run it again",
    AUDIENCES: "keep the old audiences in the list; by default they are the issuers",
    encryption.FLAG: "use secrets_encryption_config.custom_config, and `up` converts the data",
}


def with_anchors(run: Run) -> State:
    """The run's state, with what the file asks for. Refuses what a live cluster cannot take."""
    planned = {
        name: plan.processes[name]
        for plan in run.plans.values()
        for name in PROCESSES
        if name in plan.processes
    }
    wanted = {name: _anchors(run, Launch.planned(process)) for name, process in planned.items()}
    changes = [
        (process, flag, words)
        for name, process in planned.items()
        if _holds_data(run, name)
        for flag, words in unsafe_changes(
            name, _present(run, name), wanted[name], rolling=not _is_restore(run)
        ).items()
    ]
    if changes:
        raise RefusedError(
            "these flags say where the cluster's data lies or who signed it, "
            "and cannot change in this way on a live cluster:",
            details=[
                f"{process.setting} ({run.config.locate(process.setting)}): {flag} {words}"
                for process, flag, words in changes
            ],
            hint=next(
                (_ADVICE[flag] for _, flag, _ in changes if flag in _ADVICE),
                "put extra_args, extra_args_array, extra_env and extra_binds back as they were",
            ),
        )
    if etcd.NAME in planned:
        _require_lasting_wal(run, planned[etcd.NAME])
    return replace(run.state, anchors=wanted)


def _is_restore(run: Run) -> bool:
    return bool(run.stored and run.stored.stage == "formed" and run.state.stage != "formed")


def _holds_data(run: Run, process: str) -> bool:
    """Until then, a mistake can simply be corrected."""
    if process == etcd.NAME:
        return run.state.stage == "formed"  # Not so in a restore, which builds the data anew.
    # The first `up` creates the API's clients only once its servers are ready.
    present = {name for seen in run.observed.values() for name in seen.containers}
    stalled = apiserver.NAME in present and present.isdisjoint((kubelet.NAME, CONTROLLER_MANAGER))
    return _is_restore(run) or (run.state.stage == "formed" and not stalled)


def _present(run: Run, process: str) -> list[DataFlags]:
    """What has proved itself on the hosts. The state also has what a failed rollout asked for."""
    proven = (
        seen.containers.get(previous_name(process)) or seen.containers.get(process)
        for seen in run.observed.values()
    )
    found = [_anchors(run, Launch.found(process, container)) for container in proven if container]
    recorded = run.state.anchors.get(process)
    return found or ([] if recorded is None else [recorded])


def _anchors(run: Run, launch: Launch) -> DataFlags:
    """Without the servers of the cluster's own etcd, which follow its members."""
    anchors, services = launch.data_flags(), run.config.services
    hosts = (*run.state.hosts.values(), *(run.stored.hosts.values() if run.stored else ()))
    members = {etcd.client_url_at(host.ip) for host in hosts}
    is_users = SERVERS in services.kube_api.flags
    # A restore may be on hosts that are all new, and an external etcd has its own check.
    follows_file = not is_users and (services.etcd.is_external or _is_restore(run))
    if follows_file or members.intersection(anchors.get(SERVERS, ())):
        anchors.pop(SERVERS, None)
    return anchors


def _require_lasting_wal(run: Run, member: Process) -> None:
    launch, where = Launch.planned(member), f"{WAL} ({run.config.locate(member.setting)})"
    if not launch.flags().get(WAL):
        return
    if _is_restore(run):
        raise RefusedError(
            f"a restore puts etcd's log beside its data, so etcd would not find it in {where}",
            hint="take it out of the file",
        )
    new = (Action.CREATE, Action.REPLACE)
    if has_unmounted_wal(launch) and any(
        change.process.name == etcd.NAME and change.action in new
        for change in run.changes(run.hosts)
    ):
        raise RefusedError(
            f"etcd's {where} is in no mount, so its log would be lost with its container",
            hint="save a snapshot, take it out of the file, and restore the snapshot"
            if run.state.stage == "formed"
            else "mount the directory above it with extra_binds",
        )
