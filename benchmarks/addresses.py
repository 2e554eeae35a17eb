"""How fast load-balanced addresses follow a change, and what they cost at scale.

As root, from the top of the checkout: python -m benchmarks.addresses [TRIALS]

The endpoints are ports of the lab's workstation, so that no figure includes a pod's start.
"""

import json
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from benchmarks.failover import Trials, client
from tests.lab.balancing.clients import WORKERS, holders, metric, set_entries, within
from tests.lab.harness import Lab, eventually, started_lab
from tests.lab.observers import api_client

POOL, ENTRY = "198.19.0.0/22", "198.18.0.240"
ENDPOINTS = [f"198.19.8.{number}" for number in range(1, 11)]
PORTS = (8081, 8082)
SERVICES = "/api/v1/namespaces/default/services"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
# Longer than kube-proxy's and the agent's rate limits, so that each trial is a lone change.
PAUSE = 1.5


def serve(port: int) -> None:
    """Answers each connection with the port's number."""
    listener = socket.create_server(("", port), backlog=1000)

    def answer() -> None:
        while True:
            with listener.accept()[0] as connection, suppress(OSError):
                connection.sendall(str(port).encode())

    threading.Thread(target=answer, daemon=True).start()


def ask(address: str, timeout: float = 0.1) -> int:
    with socket.create_connection((address, 80), timeout) as connection:
        return int(connection.recv(10) or 0)


def answers(address: str, port: int = PORTS[0]) -> bool:
    with suppress(OSError):
        return ask(address) == port
    return False


def seconds_until(condition: Callable[[], object], start: float) -> float:
    eventually(condition, 300, 0.02)
    return time.monotonic() - start


def show(title: str, values: list[float]) -> None:
    median, worst = statistics.median(values), max(values)
    print(f"{title}, {len(values)} trials: median {median:.2f} s, worst {worst:.2f} s", flush=True)


class Bench:
    """For a thread in the workstation's network."""

    def __init__(self, lab: Lab, trials: int) -> None:
        self.lab, self.trials = lab, trials
        self.call = api_client(lab, lab.addresses["cp1"], 6443)

    def endpoints(self, name: str, port: int, count: int = 1, **endpoint: str) -> dict[str, Any]:
        return {
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"port": port}],
            "endpoints": [{"addresses": [address], **endpoint} for address in ENDPOINTS[:count]],
        }

    def create(self, name: str, kind: str = "LoadBalancer", count: int = 1, **spec: str) -> None:
        self.call(SLICES, "POST", self.endpoints(name, PORTS[0], count))
        body = {"type": kind, "ports": [{"port": 80}], **spec}
        self.call(SERVICES, "POST", {"metadata": {"name": name}, "spec": body})

    def address(self, name: str) -> str:
        def shown() -> list[dict[str, str]]:
            return self.call(f"{SERVICES}/{name}")["status"]["loadBalancer"].get("ingress")

        return eventually(shown, 300, 0.02)[0]["ip"]

    def new_services(self, prefix: str) -> None:
        times = []
        for trial in range(self.trials):
            time.sleep(PAUSE)
            start = time.monotonic()
            self.create(name := f"{prefix}{trial}")
            times.append(seconds_until(partial(answers, self.address(name)), start))
        show("a new Service answers", times)

    def endpoint_changes(self, title: str, name: str, address: str) -> None:
        times = []
        for trial in range(1, self.trials + 1):
            time.sleep(PAUSE)
            start, port = time.monotonic(), PORTS[trial % 2]
            self.call(f"{SLICES}/{name}", "PUT", self.endpoints(name, port))
            times.append(seconds_until(partial(answers, address, port), start))
        self.call(f"{SLICES}/{name}", "PUT", self.endpoints(name, PORTS[0]))
        show(f"an endpoint change takes effect, {title}", times)

    def local_moves(self) -> None:
        self.create("local", externalTrafficPolicy="Local")
        address, times = self.address("local"), []
        for trial in range(self.trials + 1):
            time.sleep(PAUSE)
            start, node = time.monotonic(), WORKERS[trial % 2]
            self.call(f"{SLICES}/local", "PUT", self.endpoints("local", PORTS[0], nodeName=node))
            times.append(seconds_until(lambda n=node: holders(self.lab, address) == [n], start))
        self.call(f"{SERVICES}/local", "DELETE")
        show("a Local address follows its endpoint", times[1:])

    def fill(self) -> list[str]:
        """To 500 addresses, 1,000 Services and 10,000 endpoints."""
        start, present = time.monotonic(), self.trials
        for number in range(present, 1000):
            self.create(f"s{number}", "LoadBalancer" if number < 500 else "ClusterIP", 10)
        for number in range(present):
            self.call(f"{SLICES}/s{number}", "PUT", self.endpoints(f"s{number}", PORTS[0], 10))
        created = time.monotonic()
        addresses = [self.address(f"s{number}") for number in range(500)]
        assert len(set(addresses)) == 500
        for address in addresses:
            seconds_until(partial(answers, address), start)
        waited = time.monotonic() - created
        spread = Counter(holder for a in addresses for holder in holders(self.lab, a))
        print(f"created in {created - start:.0f} s; all 500 answer {waited:.1f} s later; {spread}")
        return addresses

    def at_rest(self, seconds: int = 35) -> None:
        def writes() -> int:
            log = self.lab.sh("cp1", "grep lbforge:agent: /var/log/kube-audit/audit-log.json")
            entries = map(json.loads, log.splitlines())
            return sum(
                entry["verb"] not in ("get", "list", "watch")
                and entry["objectRef"]["resource"] != "leases"
                for entry in entries
            )

        def totals() -> tuple[float, float, float]:
            reloads = sum(metric(self.lab, host, "vip_reloads_total") for host in WORKERS)
            return writes(), reloads, metric(self.lab, "cp1", "process_cpu_seconds_total")

        before = totals()
        time.sleep(seconds)
        written, reloads, cpu = (now - then for now, then in zip(totals(), before, strict=True))
        print(
            f"{seconds} s at rest: {written} writes after {before[0]}, {reloads:.0f} reloads, "
            f"the leader at {cpu / seconds:.1%} of a core"
        )

    def memory(self) -> None:
        def peak(host: str) -> str:
            script = "grep VmHWM /proc/$(pgrep -f 'lbforge.agent ru[n]')/status"
            return f"{host} {int(self.lab.sh(host, script).split()[1]) * 1024 / 1e6:.0f} MB"

        print("the agents' peak memory:", peak("cp1"), peak("w1"), flush=True)
        self.lab.sh("cp1", "docker restart lbforge-agent")
        listed = 'agent_reconciles_total{controller="addresses",result="success"}'
        eventually(lambda: listed in self.lab.sh("cp1", "curl -s 127.0.0.1:6446/metrics"), 60)
        print("after a restart, which lists everything:", peak("cp1"), flush=True)

    def failovers(self, addresses: list[str]) -> None:
        own = [address for address in addresses if holders(self.lab, address) == ["w1"]]
        last, trials = max(own, key=ip_address), Trials(f"failover of {len(own)} addresses")
        for _ in range(self.trials):
            eventually(lambda: holders(self.lab, last) == ["w1"])
            time.sleep(PAUSE)
            with client(lambda start: start(), partial(ask, last, 0.5)) as requests:
                self.lab.lab("cut", "w1")
                time.sleep(2)
            assert all(answers(a) or answers(a) for a in own)
            self.lab.lab("heal", "w1")
            trials.add(requests)
        trials.show()

    def run(self) -> None:
        for port in PORTS:
            serve(port)
        self.new_services("s")
        self.endpoint_changes("pool", "s0", self.address("s0"))
        self.create("entry", "ClusterIP")
        set_entries(self.lab, {ENTRY: "default/entry"})
        eventually(partial(answers, ENTRY))
        self.endpoint_changes("ConfigMap", "entry", ENTRY)
        self.local_moves()
        addresses = self.fill()
        self.at_rest()
        self.new_services("late")
        self.endpoint_changes("ConfigMap", "entry", ENTRY)
        self.failovers(addresses)
        self.memory()


def main(trials: int = 6) -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        started_lab(Path(directory), "--control-planes=1") as lab,
    ):
        lab.set("load_balancer.pools", [{"name": "main", "addresses": [POOL]}])
        lab.set("load_balancer.vip_configmap", "default/vips")
        lab.lbforge("up")
        lab.sh(None, f"ip route add {POOL} dev lab0; ip address add 198.19.8.0/24 dev lo")
        within(lab, None, Bench(lab, trials).run)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
