"""Striking in the middle of a command, and healing."""

import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

from lbforge.lab import faults as lab
from tests.chaos.cluster import Cluster
from tests.chaos.judge import Outage
from tests.chaos.rounds import BUSY, HELPERS, ON_NODES, ON_SERVERS, STEP, Fault, Round
from tests.lab.harness import Background

_SIGNALS = {Fault.KILL_CLI: signal.SIGKILL, Fault.INTERRUPT_CLI: signal.SIGINT}
_OF_HOSTS = {Fault.POWER_OFF: (lab.stop, lab.start), Fault.PARTITION: (lab.cut, lab.heal)}
_DROP_SESSIONS = (
    "for p in $(pgrep -P $(cat /run/sshd.pid)); do kill -9 $(pgrep -P $p) $p && echo $p; done"
)
# How long a container that is between its stop and its successor's start is waited for.
APPEARANCE_SECONDS = 8


@dataclass
class Strike:
    line: str = ""
    """The step after which it came."""
    target: str = "lbforge"
    inside: bool = False
    """Whether it hit, and while the command ran."""
    outage: Outage | None = None
    killed: tuple[str, float, float] | None = None
    """The host on which Docker was asked to kill, and from when until when."""


def strike(cluster: Cluster, round_: Round, command: Background, deadline: float) -> Strike:
    """Returns once the fault is healed. If the command ends before its moment, there is none."""
    while len(steps := STEP.findall(command.output)) < round_.step:
        if command.process.poll() is not None or time.monotonic() > deadline:
            return Strike()
        time.sleep(0.02)
    time.sleep(round_.delay)
    steps, fault = steps[: round_.step], round_.fault
    done = Strike(steps[-1][0], inside=command.process.poll() is None)
    if fault in _SIGNALS:
        command.process.send_signal(_SIGNALS[fault])
        return done

    host, container = aim(round_, steps)
    done.target = f"{host} {container}" if container else host

    def endure() -> None:
        with suppress(subprocess.TimeoutExpired):
            command.process.wait(round_.seconds)

    if fault is Fault.DROP_SSH:
        done.inside &= bool(cluster.run_on(host, _DROP_SESSIONS))
    elif fault is Fault.KILL_CONTAINER:
        with cluster.docker(host) as engine:
            if killed := _kill(engine, container):
                container_id, *span = killed
                done.killed = (host, *span)
                done.inside = command.process.poll() is None
                endure()
                # Docker leaves it stopped. So does this, if lbforge has set it aside meanwhile.
                if container_id in _named(engine, container, "exited"):
                    engine.start(container_id)
            else:
                done.inside = False
    else:
        harm, heal = _OF_HOSTS[fault]
        began = time.time()
        lab.apply(harm, cluster.directory, [host])
        start = time.time()
        endure()
        done.outage = Outage(host, fault, began, start, time.time())
        lab.apply(heal, cluster.directory, [host])
    return done


def aim(round_: Round, steps: list[tuple[str, str]]) -> tuple[str, str | None]:
    """The host and the container, given the steps so far and the host that each names."""
    if round_.victim != BUSY:
        return round_.victim, round_.container
    line, host = next((step for step in reversed(steps) if step[1]), ("", round_.before.hosts[0]))
    named = [word for word in line.split() if word in (*ON_SERVERS, *ON_NODES, *HELPERS)]
    return host, round_.container and next(iter(named), round_.container)


def _kill(engine, name: str) -> tuple[str, float, float] | None:
    deadline = time.monotonic() + APPEARANCE_SECONDS
    while time.monotonic() < deadline:
        for container_id in _named(engine, name, "running"):
            began = time.time()
            with suppress(OSError):  # lbforge was quicker.
                engine.kill(container_id)
                return container_id, began, time.time()
        time.sleep(0.1)
    return None


def _named(engine, name: str, status: str) -> list[str]:
    found = engine.containers(all=True, filters={"status": status})
    return [container["Id"] for container in found if f"/{name}" in container["Names"]]
