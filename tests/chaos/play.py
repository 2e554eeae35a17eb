"""One round: the command under its fault, the command again, and then the checks."""

import json
import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from lbforge.lab.layout import ENDPOINT_ADDRESS
from tests.chaos import judge
from tests.chaos.clients import Clients
from tests.chaos.cluster import SERVICE_ADDRESS, Cluster
from tests.chaos.faults import Strike, strike
from tests.chaos.rounds import HOSTS, Round
from tests.chaos.watch import Watch
from tests.lab.balancing.clients import holders

COMMAND_SECONDS = 600
RECOVERY_SECONDS = 60
MOST_REPEATS = 4
PAUSE_SECONDS = 5


@dataclass
class Report:
    round: Round
    strike: Strike = field(default_factory=Strike)
    results: list[judge.Result] = field(default_factory=list)
    takedowns: int = 0
    requests: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By client: answered and failed."""
    problems: list[str] = field(default_factory=list)
    seconds: float = 0

    def __str__(self) -> str:
        hit = f"hit {self.strike.target} after `{self.strike.line}`"
        failed = (f"{name} {bad}/{good + bad}" for name, (good, bad) in self.requests.items())
        fields = (
            f"{self.round.seed} | {self.round}",
            hit if self.strike.inside else "missed the command",
            f"exits {' '.join(str(result.status) for result in self.results)}",
            f"{self.takedowns} taken out",
            f"{self.seconds:.0f} s",
            f"failed: {', '.join(failed)}",
            "FAILED" if self.problems else "ok",
        )
        return "\n    ".join([" | ".join(fields), *self.problems])


def play(cluster: Cluster, clients: Clients, round_: Round, logs: Path) -> Report:
    logs.mkdir(parents=True, exist_ok=True)
    report, operation = Report(round_), round_.operation
    began, counts, before = time.time(), clients.counts(), cluster.read_containers()
    cluster.ask_for(operation.after)
    if operation.flag:
        cluster.set(f"services.{operation.flag[0]}", operation.flag[1])

    with ExitStack() as stack:
        watches = {h: stack.enter_context(Watch(cluster, h)) for h in round_.before.hosts}
        _run_commands(cluster, report, logs)
        outages = _outages(report, watches, clients.node_samples(began))
        report.takedowns = len(judge.takedowns(outages))
        report.problems += judge.bad_endings(report.results[0], report.results[1:])
        report.problems += judge.over_budget(outages)
        try:
            report.problems += _check(cluster, clients, round_, before, watches)
        except AssertionError as error:
            report.problems.append(f"the cluster cannot be read: {error}")

    report.seconds = time.time() - began
    for name, (good, bad) in clients.counts().items():
        report.requests[name] = (good - counts[name][0], bad - counts[name][1])
    failures = (
        f"{name}: {failure}\n"
        for name, client in clients.observers.items()
        for failure in client.failures[counts[name][1] :]
    )
    (logs / "clients.log").write_text("".join(failures))
    (logs / "outages.log").write_text("".join(map(_line, sorted(outages, key=lambda o: o.start))))
    if report.problems:
        cluster.dump(logs)
    return report


def _run_commands(cluster: Cluster, report: Report, logs: Path) -> None:
    operation, results = report.round.operation, report.results

    def run(arguments: tuple[str, ...], *, faulted: bool = False) -> judge.Result:
        deadline = time.monotonic() + COMMAND_SECONDS
        with cluster.background(*arguments) as command:
            try:
                if faulted:
                    report.strike = strike(cluster, report.round, command, deadline)
                command.process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                report.problems.append(f"the command did not end in {COMMAND_SECONDS} s")
            finally:
                results.append(judge.Result(command.finish(signal.SIGKILL), command.output))
                (logs / f"run-{len(results)}.log").write_text(command.output)
        return results[-1]

    first = run(operation.command, faulted=True)
    if "leaves without being cleaned" in first.output:
        cluster.lab("wipe", *{*report.round.before.hosts} - {*operation.after.hosts})
    # After a rotation that has ended, the same command would begin the next one.
    again = ("up",) if operation.is_rotation and first.status == 0 else operation.command
    while run(again).asks_for_another_run and len(results) <= MOST_REPEATS:
        time.sleep(PAUSE_SECONDS)


def _outages(report: Report, watches: dict[str, Watch], node_samples) -> list[judge.Outage]:
    """Of the hosts that were there before. One that is joining is not out."""
    killed_on, *span = report.strike.killed or (None,)
    found = [*judge.outages_in_samples(node_samples), *filter(None, [report.strike.outage])]
    for host, watch in watches.items():
        found += watch.outages(span if host == killed_on else ())
    return [outage for outage in found if outage.host in watches]


def _check(cluster, clients, round_, before, watches) -> list[str]:
    shape, counts = round_.operation.after, clients.counts()
    after, nodes = cluster.read_containers(), cluster.read_nodes()
    problems = judge.leftovers(after, nodes)
    problems += judge.unfinished(round_, before, after, nodes, cluster.snapshots())

    def ailments() -> list[str]:
        held = {a: holders(cluster, a, HOSTS) for a in (ENDPOINT_ADDRESS, SERVICE_ADDRESS)}
        starved = [name for name, now in clients.counts().items() if now[0] == counts[name][0]]
        return [
            *judge.wrongly_held(held),
            *(why for host in shape.hosts if host in watches for why in watches[host].failing()),
            *(f"the {name} client gets no answer" for name in starved),
        ]

    # A host that has just booted needs a moment, which a snapshot does not give it.
    problems += _lasting(ailments)
    with ThreadPoolExecutor() as pool:
        plan = pool.submit(_lasting, lambda: _complaints(cluster, "plan", "--check"))
        status = pool.submit(_lasting, lambda: _complaints(cluster, "status"))
        acknowledged = clients.acknowledged()
        stored = dict(zip(shape.servers, pool.map(clients.stored_on, shape.servers), strict=True))
    problems += judge.lost_writes(acknowledged, stored) + plan.result() + status.result()
    return problems


def _complaints(cluster: Cluster, *arguments: str) -> list[str]:
    done = cluster.lbforge(*arguments, "--output=json", status=None)
    if done.returncode == 0:
        return []
    said = done.stderr
    with suppress(ValueError):
        report = json.loads(done.stdout)
        of_hosts = {h["name"]: h["problems"] for h in report.get("hosts", ()) if h.get("problems")}
        said = report.get("changes") or report.get("problems") or of_hosts or report
    return [f"`{' '.join(arguments)}` exits with {done.returncode}: {str(said)[:500]}"]


def _lasting(find: Callable[[], list[str]]) -> list[str]:
    deadline = time.monotonic() + RECOVERY_SECONDS
    while (problems := find()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return problems


def _line(outage: judge.Outage) -> str:
    start, end = (
        f"{datetime.fromtimestamp(t, UTC):%T.%f}"[:-4] for t in (outage.start, outage.end)
    )
    return f"{start} to {end} {outage.host}: {outage.why}{' by lbforge' * outage.by_lbforge}\n"
