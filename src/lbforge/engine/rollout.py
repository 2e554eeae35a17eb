"""The one way in which running processes are replaced: in waves, within the budget."""

import queue
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from lbforge.cluster.run import Run
from lbforge.cluster.strategy import Strategy, changing_kubelet_minor
from lbforge.config.model import Role
from lbforge.engine.budget import hosts_out, require_budget, require_drainable, shortfalls
from lbforge.engine.leaders import etcd_leader, lease_holder, wait_for_leaders
from lbforge.engine.node_out import replace_node_processes, replace_processes
from lbforge.errors import LbforgeError
from lbforge.parallel import raise_together
from lbforge.phases.endpoint.vrrp import current_holder
from lbforge.plan import waves as stages
from lbforge.plan.budget import Budget
from lbforge.plan.coordinator import Coordinator
from lbforge.plan.waves import Wave
from lbforge.services.controllers import CONTROLLER_MANAGER

PATIENCE_SECONDS = 120
"""How long a wave waits, with nothing in flight, for the budget to allow another host."""
POLL_SECONDS = 1.0


def check_rollout(run: Run, waves: Collection[Wave], strategy: Strategy) -> None:
    """Everything that can be refused before the first disruption."""
    run.progress.phase("Checking the rollout")
    budget, out = strategy.budget(run), hosts_out(run)
    due = dict.fromkeys(host for wave in waves for host in wave.changes if host in run.hosts)
    require_budget(budget, due, out)
    stopped = {wave.stage for wave in waves}
    for role, stage in ((Role.ETCD, stages.ETCD), (Role.CONTROLPLANE, stages.API_SERVERS)):
        only_about_outage = sum(role in roles for roles in budget.roles.values()) < 3
        if role in budget.remarks and (stage in stopped or not only_about_outage):
            run.progress.warn(budget.remarks[role])
    drained = [host for wave in waves for host in strategy.drained_in(run, wave)]
    if {host for wave in waves for host in changing_kubelet_minor(run, wave)} - set(drained):
        run.progress.warn(
            "drain is off, but Kubernetes supports a new kubelet minor only after one"
        )
    require_drainable(run, drained)


def roll_wave(run: Run, wave: Wave, strategy: Strategy) -> None:
    run.progress.phase(f"Rolling {wave.stage.title}")
    drained = strategy.drained_in(run, wave)
    if drained:
        # Evicted pods are replaced, and leave their Services, only while one leads.
        wait_for_leaders(run, [CONTROLLER_MANAGER])

    def work(name: str) -> None:
        if wave.cordons:
            replace_node_processes(run, name, wave.changes[name], drains=name in drained)
        else:
            replace_processes(run, name, wave.changes[name])

    budget = strategy.budget(run)
    coordinate(run, budget, wave.coordinator(budget, last=leader_of(run, wave)), work)
    run.look_again(wave.changes)
    if wave.stage is stages.CONTROLLERS:
        replaced = {change.process.name for own in wave.changes.values() for change in own}
        wait_for_leaders(run, replaced)


def leader_of(run: Run, wave: Wave) -> str | None:
    if wave.stage is stages.CONTROLLERS:
        return lease_holder(run, CONTROLLER_MANAGER)[0]
    if wave.stage is stages.KEEPALIVED:
        return current_holder(run)
    return etcd_leader(run) if wave.stage is stages.ETCD else None


def coordinate(
    run: Run, budget: Budget, coordinator: Coordinator, work: Callable[[str], None]
) -> None:
    """This thread alone admits. The budget, at most 50 a role, is what bounds the other threads."""
    done: queue.SimpleQueue[tuple[str, BaseException | None]] = queue.SimpleQueue()
    failures: list[BaseException] = []
    threads: list[threading.Thread] = []

    def execute(name: str) -> None:
        try:
            work(name)
            done.put((name, None))
        except BaseException as error:
            done.put((name, error))

    def collect(seconds: float) -> None:
        with suppress(queue.Empty):
            while True:
                name, error = done.get(timeout=seconds)
                coordinator.finish(name, succeeded=error is None)
                if error:
                    failures.append(error)
                seconds = 0

    last_activity = time.monotonic()
    try:
        while not coordinator.finished:
            run.check_lock()
            if coordinator.has_room():
                out, obstacles = _look(run, budget, coordinator)
                coordinator.skip(run.session.fleet.unreachable)
                run.check_lock()
                # A host that failed while we were looking must stop the next one.
                collect(0)
                for name in coordinator.admit(out):
                    threads.append(threading.Thread(target=execute, args=(name,), daemon=True))
                    threads[-1].start()
                if coordinator.pending and not coordinator.in_flight and not coordinator.failed:
                    run.progress.host(coordinator.pending[0], f"waiting: {'; '.join(obstacles)}")
                    run.look_again(run.session.fleet.regain())
                    if time.monotonic() - last_activity > PATIENCE_SECONDS:
                        raise LbforgeError(
                            f"the rollout stopped before {', '.join(coordinator.pending)}:",
                            details=obstacles,
                            hint="once that is mended, run the same command again",
                        )
            if coordinator.in_flight:
                last_activity = time.monotonic()
            if not coordinator.finished:
                collect(POLL_SECONDS)
    except (KeyboardInterrupt, LbforgeError):
        run.cancelled.set()
        if any(thread.is_alive() for thread in threads):
            run.progress.warn(
                "stopping once the hosts in flight are safe; interrupt again to leave now"
            )
        for thread in threads:
            thread.join()
        collect(0)
        for failure in failures:
            run.progress.warn(str(failure))
        raise
    for failure in failures:
        if not isinstance(failure, LbforgeError):
            raise failure
    raise_together([failure for failure in failures if isinstance(failure, LbforgeError)])


def _look(
    run: Run, budget: Budget, coordinator: Coordinator
) -> tuple[dict[str, str] | None, list[str]]:
    try:
        out = hosts_out(run, busy=coordinator.in_flight)
    except LbforgeError as error:
        return None, [f"the cluster cannot be read: {error.message}"]
    return out, shortfalls(budget, coordinator.pending, out)
