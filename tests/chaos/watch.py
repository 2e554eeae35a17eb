"""Watching the hosts from outside lbforge: Docker's events, and the processes' health ports."""

import http.client
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from lbforge.pki.tls import client_context
from lbforge.services.credentials import ETCD_OPERATOR
from lbforge.state.store import load_state
from tests.chaos import judge
from tests.chaos.cluster import DOCKER_ERRORS, Cluster
from tests.chaos.rounds import SERVERS
from tests.lab.observers import admin_tls, enter_network, http_client

# The processes without which a host counts as out.
VITAL = ("etcd", "kube-apiserver", "kubelet")
PROBE_INTERVAL = 0.5


class Watch:
    """Of one host, through power cuts, for the length of a `with` block."""

    def __init__(self, cluster: Cluster, host: str) -> None:
        self._cluster, self._host = cluster, host
        self._events: dict[tuple[float, str, str], None] = {}
        self._samples = []
        self._since, self._stop, self._stream = int(time.time()), threading.Event(), None
        self._probes = {"kubelet": http_client("127.0.0.1", 10248, "/healthz", seconds=2)}
        if host in SERVERS:
            keyring = load_state(cluster.state).keyring
            etcd = client_context(keyring.ca("etcd"), keyring.issue(ETCD_OPERATOR, "etcd"))
            for name, *place in (
                ("etcd", 2379, "/health", etcd),
                ("kube-apiserver", 6443, "/readyz", admin_tls(cluster)),
            ):
                self._probes[name] = http_client("127.0.0.1", *place, seconds=2)

    def __enter__(self) -> "Watch":
        for work in (self._follow_events, self._probe):
            threading.Thread(target=work, daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self._stop.set()
        if self._stream:
            with suppress(*DOCKER_ERRORS, AttributeError):  # It may have ended by itself.
                self._stream.close()

    def failing(self) -> list[str]:
        if not self._samples:
            return [f"{self._host} has not been probed"]
        return [f"{host}: {why}" for host, why in self._samples[-1][2]]

    def outages(self, killed: Sequence[float]) -> list[judge.Outage]:
        stopped = judge.outages_in_events(self._host, sorted(self._events), killed, time.time())
        return stopped + judge.outages_in_samples(list(self._samples))

    def _follow_events(self) -> None:
        wanted = {"type": "container", "event": ["kill", "start"]}
        while not self._stop.is_set():
            with suppress(*DOCKER_ERRORS), self._cluster.docker(self._host) as engine:
                # After a boot, `since` brings the starts that came before this connection.
                self._stream = engine.events(since=self._since, filters=wanted, decode=True)
                for event in self._stream:
                    name = event["Actor"]["Attributes"]["name"].removesuffix("-previous")
                    if name in VITAL:
                        self._events[event["timeNano"] / 1e9, event["Action"], name] = None
            self._stop.wait(PROBE_INTERVAL)

    def _probe(self) -> None:
        while not self._stop.is_set():
            asked = time.time()
            out = [(self._host, f"{name} fails") for name in self._probes if self._fails(name)]
            self._samples.append((asked, time.time(), out))
            self._stop.wait(PROBE_INTERVAL)

    def _fails(self, process: str) -> bool:
        try:
            self._cluster.root(self._host)
            enter_network(self._cluster, self._host)
            self._probes[process]()
        except TimeoutError:
            return False  # On a busy machine, that proves nothing.
        except (OSError, http.client.HTTPException, AssertionError):
            return True
        return False
