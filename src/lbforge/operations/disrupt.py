"""One host's turn in a wave."""

import time
from collections.abc import Sequence
from functools import partial

from lbforge.errors import LbforgeError
from lbforge.hosts.errors import UnreachableError
from lbforge.kube.client import ApiUnavailableError, Object
from lbforge.kube.drain import drain
from lbforge.kube.nodes import (
    NODES,
    cordon,
    kubelet_version,
    ready_condition,
    uncordon,
    why_not_ready,
)
from lbforge.operations.health import READY_SECONDS
from lbforge.operations.run import Run
from lbforge.operations.strategy import drain_rules
from lbforge.operations.swap import swapping, write_files
from lbforge.plan.diff import Change
from lbforge.services import apiserver, kubelet
from lbforge.waiting import wait_until

ROLLOUT = "rollout"
"""The owner of the cordons that the next run may lift."""
# HAProxy checks every second, then once more, before it uses a server again.
REJOIN_SECONDS = 1.5
RECOVERY_SECONDS = 30


def replace_processes(run: Run, name: str, changes: Sequence[Change]) -> None:
    host = run.hosts[name]
    write_files(run, host, [change.process for change in changes])
    with swapping(run, host) as swap:
        for change in changes:
            swap.begin(change)
            swap.prove(change.process)
            if change.process.name == apiserver.NAME:
                time.sleep(REJOIN_SECONDS)
        if any(change.process.name == kubelet.NAME for change in changes):
            run.progress.host(name, "waiting for the Node")
            since = swap.started_at(kubelet.NAME)
            _wait_for_node(run, name, READY_SECONDS, run.cluster.versions.kubernetes, since)


def replace_node_processes(run: Run, name: str, changes: Sequence[Change], *, drains: bool) -> None:
    kube = run.access.kube
    run.check_lock()
    was_ready = why_not_ready(kube.find(f"{NODES}/{name}")) is None
    try:
        cordon(kube, name, ROLLOUT)
        run.progress.host(name, "cordoned")
        # The pods of a node that is not Ready would never be seen to stop.
        if drains and was_ready:
            drain(kube, name, drain_rules(run), partial(run.progress.host, name), run.cancelled)
        if run.cancelled.is_set():
            raise LbforgeError(f"{name}: cancelled")
    except LbforgeError as error:
        _lift_cordon(run, name)
        error.message += "; nothing on it was replaced, and our cordon is lifted"
        raise
    try:
        replace_processes(run, name, changes)
        _wait_for_node(run, name, READY_SECONDS)
    except LbforgeError as error:
        if isinstance(error, UnreachableError) or not _return_to_service(run, name):
            error.message += "; the node stays cordoned until a later run finds it Ready"
        raise
    _lift_cordon(run, name)
    run.progress.host(name, "back in service")


def _return_to_service(run: Run, name: str) -> bool:
    try:
        if run.access.ailment(run.hosts[name], run.plans[name].processes[kubelet.NAME].probe):
            return False
        _wait_for_node(run, name, RECOVERY_SECONDS)
        _lift_cordon(run, name)
    except LbforgeError:
        return False
    return True


def _lift_cordon(run: Run, name: str) -> None:
    def obstacle() -> str | None:
        try:
            uncordon(run.access.kube, name, [ROLLOUT])
        except ApiUnavailableError as error:
            return str(error)
        return None

    run.check_lock()
    wait_until(
        obstacle, seconds=RECOVERY_SECONDS, failure=f"{name}: could not be uncordoned", interval=1
    )


def _wait_for_node(run: Run, name: str, seconds: int, version: str = "", since: str = "") -> None:
    def obstacle() -> str | None:
        try:
            return node_obstacle(run.access.kube.find(f"{NODES}/{name}"), version, since)
        except ApiUnavailableError as error:
            return str(error)

    wait_until(obstacle, seconds=seconds, failure=f"{name}: the Node did not become Ready")


def node_obstacle(node: Object | None, version: str, since: str) -> str | None:
    """The old kubelet's Ready outlives it, so only a status that the new one wrote counts."""
    if node is not None:
        if version and kubelet_version(node) != version:
            return f"it reports kubelet {kubelet_version(node)}, not {version}"
        # Both are UTC by the host's own clock, and the heartbeat has whole seconds only.
        if (ready_condition(node).get("lastHeartbeatTime") or "")[:19] < since[:19]:
            return "the new kubelet has not reported yet"
    return why_not_ready(node)
