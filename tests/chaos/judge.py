"""The invariants. Each takes what was observed and gives its violations, in words."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tests.chaos.rounds import SERVERS, Round

NOTICE_SECONDS = 3.0
"""lbforge looks and then acts, so it cannot know of a failure that came just before."""
EVENT_LAG_SECONDS = 1.0
"""Docker logs a `kill` after the signal, so a health port may show its effect first."""


@dataclass(frozen=True)
class Outage:
    """A host was out from `start` to `end` for sure, and was not before `earliest`."""

    host: str
    why: str
    earliest: float
    start: float
    end: float
    by_lbforge: bool = False


@dataclass(frozen=True)
class Container:
    name: str
    id: str
    command: str = ""


@dataclass(frozen=True)
class Node:
    version: str
    ready: bool = True
    cordoned: bool = False


@dataclass(frozen=True)
class Result:
    status: int
    output: str

    @property
    def asks_for_another_run(self) -> bool:
        """A refusal while a host recovers, or the return of one that was removed unreachable."""
        return self.status == 3 or (self.status == 1 and "and has come back" in self.output)


Containers = Mapping[str, Sequence[Container]]


def takedowns(outages: Sequence[Outage]) -> list[Outage]:
    """Those with which lbforge took out a host that was in service."""

    def was_out(host: str, time: float) -> bool:
        return any(
            o.host == host and o.start + (0 if o.by_lbforge else EVENT_LAG_SECONDS) < time <= o.end
            for o in outages
        )

    return [mine for mine in outages if mine.by_lbforge and not was_out(mine.host, mine.start)]


def over_budget(outages: Sequence[Outage]) -> list[str]:
    """With the default limits, one control-plane host and one worker may be out at a time."""
    return [
        f"lbforge took out {mine.host} ({mine.why}) while {other.host} had been out for "
        f"{mine.start - other.start:.1f} s ({other.why})"
        for mine in takedowns(outages)
        for other in outages
        if other.host != mine.host
        and (other.host in SERVERS) == (mine.host in SERVERS)
        and other.start <= mine.start <= other.end
        and (_is_its_doing(other, outages) or other.start + NOTICE_SECONDS <= mine.earliest)
    ]


def _is_its_doing(outage: Outage, outages: Sequence[Outage]) -> bool:
    """So is the ill health of a process from when lbforge stops it until its successor is well."""
    stop = (outage.host, outage.why.replace(" fails", " stopped"))
    return outage.by_lbforge or any(
        o.by_lbforge and (o.host, o.why) == stop and o.start <= outage.start <= o.end + 1
        for o in outages
    )


def bad_endings(faulted: Result, repeats: Sequence[Result]) -> list[str]:
    """Under a fault a command may fail, but must say why. Once that is healed, it must finish."""
    problems = [
        f"run {number} ended with a traceback"
        for number, result in enumerate((faulted, *repeats), 1)
        if "Traceback (most recent call last)" in result.output
    ]
    if faulted.status == 2:
        problems.append("the fault was reported as bad input")
    if (last := repeats[-1]).status != 0:
        error = last.output.rpartition("error: ")[2].partition("\n")[0]
        problems.append(f"run again, the command exited with {last.status}: {error}")
    return problems


def lost_writes(acknowledged: Iterable[str], stored: Mapping[str, Collection[str]]) -> list[str]:
    """`stored` is what each API server, and so each etcd member, has."""
    lost = {host: sorted(set(acknowledged).difference(names)) for host, names in stored.items()}
    return [
        f"{host} lacks {len(names)} acknowledged writes, such as {names[0]}"
        for host, names in lost.items()
        if names
    ]


def wrongly_held(holders: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"{address} is held by {' and '.join(hosts) or 'no host'}"
        for address, hosts in holders.items()
        if len(hosts) != 1
    ]


def leftovers(containers: Containers, nodes: Mapping[str, Node]) -> list[str]:
    return [f"{name} is left cordoned" for name, node in nodes.items() if node.cordoned] + [
        f"{container.name} is left on {host}"
        for host, found in containers.items()
        for container in found
        if container.name.endswith(("-previous", "-lock"))
        or container.name.startswith(("lbforge-task-", "lbforge-keep-"))
    ]


def unfinished(
    round_: Round,
    before: Containers,
    after: Containers,
    nodes: Mapping[str, Node],
    snapshots: Collection[str],
) -> list[str]:
    """Whether the operation took effect, without lbforge's own word for it."""
    operation, shape, problems = round_.operation, round_.operation.after, []
    if sorted(nodes) != sorted(shape.hosts):
        problems.append(f"the Nodes are {', '.join(sorted(nodes))}")
    problems += [f"{n} runs {v.version}" for n, v in nodes.items() if v.version != shape.version]
    if operation.snapshot and operation.snapshot not in snapshots:
        problems.append(f"no host has the snapshot {operation.snapshot}")
    old = {container.id for found in before.values() for container in found}
    flag = operation.flag and f"--{operation.flag[0].rpartition('.')[2]}={operation.flag[1]}"
    for host, found in after.items():
        if found and host not in shape.hosts:
            problems.append(f"{host} is not in the cluster, and has {found[0].name}")
        for container in (c for c in found if c.name in operation.replaces):
            if flag and flag not in container.command:
                problems.append(f"{container.name} on {host} lacks {flag}")
            elif not flag and container.id in old:
                problems.append(f"{container.name} on {host} was not replaced")
    return problems


def outages_in_events(
    host: str, events: Iterable[tuple[float, str, str]], killed: Sequence[float], until: float
) -> list[Outage]:
    """From Docker's (time, action, process). Only a request to Docker makes a `kill` event.

    `killed` is when the fault's own request began and ended, if it went to this host.
    """
    down: dict[str, float] = {}
    spans = []
    for time, action, process in events:
        if action == "kill":
            down.setdefault(process, time)
        elif action == "start" and process in down:
            spans.append((process, down.pop(process), time))
    spans += [(process, start, until) for process, start in down.items()]
    return [
        Outage(host, f"{process} stopped", start, start, end, by_lbforge=True)
        for process, start, end in spans
        if not (killed and killed[0] <= start <= killed[1])
    ]


def outages_in_samples(
    samples: Iterable[tuple[float, float, Collection[tuple[str, str]]]],
) -> list[Outage]:
    """From (asked at, answered at, the hosts that were out and why). Only lbforge cordons."""
    current: dict[tuple[str, str], Outage] = {}
    ended, previous = [], 0.0
    for asked, answered, out in samples:
        ended += [current.pop(key) for key in current.keys() - set(out)]
        for key in out:
            known = current.get(key)
            earliest, start = (known.earliest, known.start) if known else (previous, answered)
            current[key] = Outage(*key, earliest, start, asked, by_lbforge=key[1] == "cordoned")
        previous = asked
    return [*ended, *current.values()]
