"""Refusing flags, variables and mounts that would part a live cluster from its data or tokens."""

from collections.abc import Iterator

from lbforge.cluster.desired.data_flags import data_flags, data_processes, is_restore
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.phase import Check, Problem
from lbforge.errors import RefusedError
from lbforge.plan.container import previous_name
from lbforge.plan.data_flags import (
    AUDIENCES,
    ISSUER,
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

_ADVICE = {
    ISSUER: "list the new issuer after the old one in extra_args_array, and run `lbforge up`; "
    "then swap the two, and run it again",
    AUDIENCES: "keep the old audiences in the list; by default they are the issuers",
    encryption.FLAG: "use secrets_encryption_config.custom_config, and `up` converts the data",
}


class SameDataFlags(Check):
    title = "flags that locate data"

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        planned = data_processes(want)
        changes = [
            (process, flag, words)
            for name, process in planned.items()
            if _holds_data(want, seen, name)
            for flag, words in unsafe_changes(
                name,
                _present(want, seen, name),
                want.state.anchors[name],
                rolling=not is_restore(want, seen),
            ).items()
        ]
        if changes:
            yield RefusedError(
                "these flags say where the cluster's data lies or who signed it, "
                "and cannot change in this way on a live cluster:",
                details=[
                    f"{process.setting} ({want.config.locate(process.setting)}): {flag} {words}"
                    for process, flag, words in changes
                ],
                hint=next(
                    (_ADVICE[flag] for _, flag, _ in changes if flag in _ADVICE),
                    "put extra_args, extra_args_array, extra_env and extra_binds back as they were",
                ),
            )
        if etcd.NAME in planned:
            yield from _wal_problems(want, seen, planned[etcd.NAME])


def _holds_data(want: Desired, seen: Observed, process: str) -> bool:
    """Until then, a mistake can simply be corrected."""
    if process == etcd.NAME:
        return want.state.stage == "formed"  # Not so in a restore, which builds the data anew.
    # The first `up` creates the API's clients only once its servers are ready.
    present = {name for host in seen.hosts.values() for name in host.containers}
    stalled = apiserver.NAME in present and present.isdisjoint((kubelet.NAME, CONTROLLER_MANAGER))
    return is_restore(want, seen) or (want.state.stage == "formed" and not stalled)


def _present(want: Desired, seen: Observed, process: str) -> list[DataFlags]:
    """What has proved itself on the hosts. The state also has what a failed rollout asked for."""
    proven = (
        host.containers.get(previous_name(process)) or host.containers.get(process)
        for host in seen.hosts.values()
    )
    found = [
        data_flags(want, seen, Launch.found(process, container))
        for container in proven
        if container
    ]
    recorded = seen.stored.anchors.get(process) if seen.stored else None
    return found or ([] if recorded is None else [recorded])


def _wal_problems(want: Desired, seen: Observed, member: Process) -> Iterator[Problem]:
    launch, where = Launch.planned(member), f"{WAL} ({want.config.locate(member.setting)})"
    if not launch.flags().get(WAL):
        return
    if is_restore(want, seen):
        yield RefusedError(
            f"a restore puts etcd's log beside its data, so etcd would not find it in {where}",
            hint="take it out of the file",
        )
        return
    new = (Action.CREATE, Action.REPLACE)
    if has_unmounted_wal(launch) and any(
        change.process.name == etcd.NAME and change.action in new
        for change in want.changes(seen, seen.hosts)
    ):
        yield RefusedError(
            f"etcd's {where} is in no mount, so its log would be lost with its container",
            hint="save a snapshot, take it out of the file, and restore the snapshot"
            if want.state.stage == "formed"
            else "mount the directory above it with extra_binds",
        )
