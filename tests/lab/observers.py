"""Clients that watch a cluster from outside lbforge. None of them retries a request."""

import base64
import ctypes
import http.client
import json
import ssl
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import yaml

from lbforge.pki.certificates import KeyPair
from lbforge.pki.tls import client_context
from tests.lab.harness import eventually, is_ready

CLONE_NEWNET = 0x40000000
MOST_REQUESTS = 100_000
REQUEST_SECONDS = 30


def enter_network(lab, host):
    """Move this thread into a lab host's network; with None, the workstation's."""
    with Path(f"/proc/{lab.pid(host)}/ns/net").open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")


class Observer:
    def __init__(self):
        self.results = []
        self.failures = []

    def has_answer(self):
        assert self.results, self.failures[-1:]
        return True

    def assert_no_failures(self):
        assert not self.failures, "\n".join(self.failures[:10])
        assert self.results


@contextmanager
def observing(lab, host, request, interval=0.1):
    """Call `request` over and over, from the network of `host`, for as long as the block runs.

    The block begins at the first answer, as kube-proxy takes a second to learn of a Ready pod.
    """
    observer, stop = Observer(), threading.Event()

    def repeat():
        enter_network(lab, host)
        for _ in range(MOST_REQUESTS):
            try:
                answer = request()
                if not observer.results:
                    observer.failures.clear()
                observer.results.append(answer)
            except (OSError, http.client.HTTPException, AssertionError) as error:
                observer.failures.append(f"{time.strftime('%X')} {type(error).__name__}: {error}")
            if stop.wait(interval):
                return

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        eventually(observer.has_answer, REQUEST_SECONDS + 5, 0.05)
        yield observer
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join(REQUEST_SECONDS * 2)


def admin_tls(lab) -> ssl.SSLContext:
    document = yaml.safe_load(lab.kubeconfig.read_text())
    fields = document["users"][0]["user"] | document["clusters"][0]["cluster"]
    certificate, key, ca = (
        base64.b64decode(fields[f"{name}-data"]).decode()
        for name in ("client-certificate", "client-key", "certificate-authority")
    )
    return client_context(ca, KeyPair(certificate, key))


def api_client(lab, address="127.0.0.1", port=6444, seconds=REQUEST_SECONDS):
    """Makes each request on a new connection; by default through a node's HAProxy."""
    tls = admin_tls(lab)

    def call(path="/api/v1/namespaces/default", method="GET", body=None):
        connection = http.client.HTTPSConnection(address, port, context=tls, timeout=seconds)
        return json.loads(_exchange(connection, method, path, body and json.dumps(body)))

    return call


def http_client(address, port, path="/", tls=None, headers=None, seconds=REQUEST_SECONDS):
    kind = partial(http.client.HTTPSConnection, context=tls) if tls else http.client.HTTPConnection
    return lambda: _exchange(kind(address, port, timeout=seconds), path=path, headers=headers)


def _exchange(connection, method="GET", path="/", body=None, headers=None):
    try:
        connection.request(method, path, body, headers or {"Content-Type": "application/json"})
        response = connection.getresponse()
        content = response.read()
        assert response.status < 300, (response.status, content[:300])
        return content
    finally:
        connection.close()


def nodes_out(lab):
    """A request that gives the names of the Nodes that are cordoned or not Ready."""
    call = api_client(lab)
    return lambda: frozenset(
        node["metadata"]["name"]
        for node in call("/api/v1/nodes")["items"]
        if node["spec"].get("unschedulable") or not is_ready(node)
    )
