"""One host's turn in a wave."""

import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial

from lbforge.cluster.run import Run
from lbforge.cluster.strategy import drain_rules
from lbforge.engine.api_wait import wait_on_api
from lbforge.engine.health import READY_SECONDS
from lbforge.engine.leaders import handing_over
from lbforge.engine.replace import swapping, write_files
from lbforge.errors import LbforgeError
from lbforge.kube.drain import drain
from lbforge.kube.nodes import (
    NODES,
    cordon,
    uncordon,
    why_not_ready,
)
from lbforge.phases.load_balancer import hand_over_addresses
from lbforge.plan.diff import Change
from lbforge.plan.waves import CONTROLLERS
from lbforge.services import apiserver, kubelet

ROLLOUT = "rollout"
"""The owner of the cordons that the next run may lift."""
# HAProxy checks every second, then once more, before it uses a server again.
REJOIN_SECONDS = 1.5
RECOVERY_SECONDS = 30
_STAYS_CORDONED = "the node stays cordoned until a later run finds it Ready"


def replace_processes(run: Run, name: str, changes: Sequence[Change]) -> None:
    host = run.hosts[name]
    write_files(run, host, [change.process for change in changes])
    with swapping(run, host) as swap:
        for change in changes:
            elected = change.process.name in CONTROLLERS.processes
            with handing_over(run, name, change.process.name) if elected else nullcontext():
                swap.begin(change)
            swap.prove(change.process)
            if change.process.name == apiserver.NAME:
                time.sleep(REJOIN_SECONDS)
        swap.prove_node(ready=True)


def replace_node_processes(run: Run, name: str, changes: Sequence[Change], *, drains: bool) -> None:
    kube = run.access.kube
    run.check_lock()
    was_ready = why_not_ready(kube.find(f"{NODES}/{name}")) is None
    try:
        cordon(kube, name, ROLLOUT)
        run.progress.host(name, "cordoned")
        # The pods of a node that is not Ready would never be seen to stop.
        if drains and was_ready:
            hand_over_addresses(run, name)
            drain(kube, name, drain_rules(run), partial(run.progress.host, name), run.cancelled)
        if run.cancelled.is_set():
            raise LbforgeError(f"{name}: cancelled")
    except LbforgeError as error:
        error.message += f"; nothing on it was replaced, and {_try_to_lift(run, name, None)}"
        raise
    try:
        replace_processes(run, name, changes)
        _wait_until_ready(run, name, READY_SECONDS)
    except LbforgeError as error:
        error.message += f"; {_try_to_lift(run, name, RECOVERY_SECONDS)}"
        raise
    _lift_cordon(run, name)
    run.progress.host(name, "back in service")


def _try_to_lift(run: Run, name: str, ready_within: int | None) -> str:
    """After a failure, which stays the one to report. Says how the cordon stands."""
    with suppress(LbforgeError):
        if ready_within is not None:
            probe = run.plans[name].processes[kubelet.NAME].probe
            if name not in run.hosts or run.access.ailment(run.hosts[name], probe):
                return _STAYS_CORDONED
            _wait_until_ready(run, name, ready_within)
        _lift_cordon(run, name)
        return "our cordon is lifted"
    return _STAYS_CORDONED


def _lift_cordon(run: Run, name: str) -> None:
    run.check_lock()
    lift = partial(uncordon, run.access.kube, name, [ROLLOUT])
    wait_on_api(lift, seconds=RECOVERY_SECONDS, failure=f"{name}: could not be uncordoned")


def _wait_until_ready(run: Run, name: str, seconds: int) -> None:
    wait_on_api(
        lambda: why_not_ready(run.access.kube.find(f"{NODES}/{name}")),
        seconds=seconds,
        failure=f"{name}: the Node did not become Ready",
    )
