"""The finish line: one observer, on the workstation, that judges every tool alike."""

import http.client
import json
import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable
from contextlib import contextmanager, suppress
from functools import cache, partial

from benchmarks.cpu_profile import profiling
from benchmarks.figures import Figures
from benchmarks.lab_hosts import with_role
from lbforge.balancer.haproxy import API_PORT
from tests.lab.harness import Lab, is_ready
from tests.lab.observers import enter_network, http_client

INTERVAL = 0.2
SECONDS_AFTER_THE_TOOL = 180


@contextmanager
def until_ready(
    lab: Lab, figures: Figures, name: str, version: str, credentials: Callable[[], ssl.SSLContext]
):
    """Times from now until every API server and every Node is ready, at this version.

    That may be before the block ends, or after. `credentials` is called once an API server listens.
    """
    checks = deque(_checks(lab, version, cache(credentials)))
    ready, give_up = threading.Event(), threading.Event()

    def watch() -> None:
        enter_network(lab, None)
        with suppress(TimeoutError), profiling(name), figures.timing(f"{name} until ready"):
            while not _all_hold(checks):
                if give_up.wait(INTERVAL):
                    raise TimeoutError
            ready.set()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
        watcher.join(SECONDS_AFTER_THE_TOOL)
        assert ready.is_set(), f"{name}: still failing: {checks[0]}"
    finally:
        give_up.set()


def holds(check: Callable[[], object]) -> bool:
    try:
        return bool(check())
    except (OSError, http.client.HTTPException, AssertionError):
        return False


def _all_hold(checks: deque) -> bool:
    """The one that fails stays in front, so that waiting costs one request at a time."""
    for _ in range(len(checks)):
        if not holds(checks[0]):
            return False
        checks.rotate(-1)
    return True


def _checks(lab: Lab, version: str, tls: Callable[[], ssl.SSLContext]) -> list:
    servers = [lab.addresses[name] for name in with_role(lab, "controlplane")]

    def get(server: str, path: str) -> bytes:
        return http_client(server, API_PORT, path, tls())()

    def listens() -> bool:
        socket.create_connection((servers[0], API_PORT), timeout=5).close()
        return True

    def runs_version(server: str) -> bool:
        return json.loads(get(server, "/version"))["gitVersion"] == version

    def nodes_ready() -> bool:
        return lab.addresses.keys() == {
            node["metadata"]["name"]
            for node in json.loads(get(servers[0], "/api/v1/nodes"))["items"]
            if is_ready(node) and node["status"]["nodeInfo"]["kubeletVersion"] == version
        }

    return [
        listens,
        *(partial(runs_version, server) for server in servers),
        *(partial(get, server, "/readyz") for server in servers),
        nodes_ready,
    ]
