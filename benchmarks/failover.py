"""What a client sees when the holder of the API address dies, and what the defaults cost.

As root, from the top of the checkout: python -m benchmarks.failover [MODE [COUNT]]

  cluster  COUNT deaths in a lab cluster, after a minute's look at its idle agents (the default)
  segment  the same with only the planned keepalived and HAProxy, and keepalived's timing beside it
  busy     COUNT minutes on such a segment with every core busy, counting failovers
"""

import http.client
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from lbforge.lab.layout import ENDPOINT_ADDRESS
from lbforge.services.keepalived import NAME as KEEPALIVED
from tests.lab.harness import Lab, eventually, started_lab
from tests.lab.observers import api_client, enter_network
from tests.lab.segment import VIP, Segment, segment_in, unpack_balancer_image

PERIOD = 0.025
SLOW = 0.5
SERVERS = ("cp1", "cp2", "cp3")


class Request(NamedTuple):
    start: float
    end: float
    ok: bool


@contextmanager
def client(
    inside: Callable[..., object], ask: Callable[[], object], period: float = PERIOD
) -> Iterator[list[Request]]:
    """Starts a request on a new connection every `period`, whatever became of the last one."""
    requests: list[Request] = []
    done = threading.Event()

    def one() -> None:
        start, ok = time.monotonic(), True
        try:
            ask()
        except (OSError, http.client.HTTPException, AssertionError):
            ok = False
        requests.append(Request(start, time.monotonic(), ok))

    def repeat() -> None:
        with ThreadPoolExecutor(500) as pool:
            for _ in range(int(60 / period)):
                pool.submit(one)
                if done.wait(period):
                    return

    # A thread is in the network namespace of the one that starts it.
    inside((thread := threading.Thread(target=repeat)).start)
    try:
        eventually(lambda: len(requests) > 3, 30, 0.05)
        yield requests
    finally:
        done.set()
        thread.join()


class Trials:
    def __init__(self, title: str) -> None:
        self._title = title
        self._gaps: list[float] = []
        self._slowest: list[float] = []
        self._after = self._bad = 0

    def add(self, requests: list[Request]) -> None:
        answers = sorted(request.end for request in requests if request.ok)
        last, first = max(pairwise(answers), key=lambda pair: pair[1] - pair[0])
        after = [request for request in requests if request.start > first]
        assert after, "the answers did not resume while the client was asking"
        self._gaps.append(first - last)
        self._slowest.append(max(request.end - request.start for request in after))
        self._after += len(after)
        self._bad += sum(not r.ok or r.end - r.start > SLOW for r in after)

    def show(self) -> None:
        print(f"{self._title}, {len(self._gaps)} trials, load {os.getloadavg()[0]:.1f}")
        for name, values in (("gap", self._gaps), ("slowest request after it", self._slowest)):
            print(f"  {name}: median {statistics.median(values):.2f} s, worst {max(values):.2f} s")
        print(f"  failed or over {SLOW} s after it: {self._bad} of {self._after}", flush=True)


@contextmanager
def bare_segment() -> Iterator[Segment]:
    with (
        tempfile.TemporaryDirectory() as image,
        tempfile.TemporaryDirectory() as hosts,
        segment_in(unpack_balancer_image(Path(image)), Path(hosts)) as segment,
    ):
        yield segment


def on_segment(count: int = 20) -> None:
    for title, interval in (("lbforge's defaults", None), ("keepalived's 1 s adverts", 1)):
        with bare_segment() as segment:
            group = segment.cluster(vrrp={"advert_interval": interval} if interval else {})
            trials = Trials(title)
            for trial in range(count):
                holder = group.settled()
                with client(segment.switch.call, group.request) as requests:
                    # Deaths fall evenly between two adverts.
                    time.sleep((interval or 0.2) * trial / count)
                    holder.unplug()
                    time.sleep(4 + 3 * (interval or 0))
                trials.add(requests)
                holder.stop(KEEPALIVED)
                holder.start(group.plan(holder)[KEEPALIVED])
                eventually(lambda holder=holder: not holder.has(VIP), 30, 0.02)
                holder.plug_in()
            trials.show()


def while_busy(minutes: int = 10) -> None:
    def ticks() -> tuple[int, int]:
        counts = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
        return sum(counts), counts[3] + counts[4]

    with bare_segment() as segment, ExitStack() as stack:
        group = segment.cluster()
        group.settled()

        def transitions() -> int:
            return sum(host.log(KEEPALIVED).count(") Entering ") for host in group.hosts)

        for _ in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(spinner.kill)
        before, (total, idle) = transitions(), ticks()
        time.sleep(60 * minutes)
        busy = 1 - (ticks()[1] - idle) / (ticks()[0] - total)
        print(
            f"{minutes} min with the cores {busy:.1%} busy, load {os.getloadavg()[1]:.1f}: "
            f"{transitions() - before} VRRP state changes"
        )


def in_cluster(count: int = 20) -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        started_lab(Path(directory), "--workers=1") as lab,
    ):
        lab.lbforge("up")
        idle_agents(lab)
        deaths(lab, count)


def idle_agents(lab: Lab, seconds: int = 60) -> None:
    def usage(host: str) -> tuple[float, float, float]:
        """The time, the CPU seconds of the agent and the tools it ran, and its megabytes."""
        stat = lab.sh(host, "cat /proc/$(pgrep -f 'lbforge.agent ru[n]')/stat").split()
        cpu = sum(map(int, stat[13:17])) / os.sysconf("SC_CLK_TCK")
        return time.monotonic(), cpu, int(stat[23]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    before = {host: usage(host) for host in ("cp1", "w1")}
    time.sleep(seconds)
    for host, (start, spent, _) in before.items():
        now, cpu, megabytes = usage(host)
        share = (cpu - spent) / (now - start)
        print(f"idle agent on {host}: {megabytes:.0f} MB, {share:.2%} of a core", flush=True)


def deaths(lab: Lab, count: int) -> None:
    def holders() -> list[str]:
        return [h for h in SERVERS if lab.sh(h, f"ip -o address show to {ENDPOINT_ADDRESS}")]

    call = api_client(lab, ENDPOINT_ADDRESS, 6443)
    direct = [api_client(lab, lab.addresses[host], 6443) for host in SERVERS]
    version, read = Trials("GET /version"), Trials("GET of an object, which needs etcd")
    with ThreadPoolExecutor(1, initializer=enter_network, initargs=(lab, None)) as workstation:

        def inside(work: Callable[[], object]) -> object:
            return workstation.submit(work).result()

        for _ in range(count):
            eventually(lambda: all(map(inside, direct)))
            (holder,) = eventually(lambda: found if len(found := holders()) == 1 else None)
            with (
                client(inside, partial(call, "/version")) as versions,
                client(inside, call, 4 * PERIOD) as reads,
            ):
                lab.lab("cut", holder)
                time.sleep(5)
            lab.lab("heal", holder)
            version.add(versions)
            read.add(reads)
    version.show()
    read.show()


if __name__ == "__main__":
    modes = {"cluster": in_cluster, "segment": on_segment, "busy": while_busy}
    mode, *count = sys.argv[1:] or ["cluster"]
    if mode not in modes:
        sys.exit(__doc__)
    modes[mode](*map(int, count))
