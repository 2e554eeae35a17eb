"""A writer, an API client and a Service client, on the workstation. None of them retries."""

import itertools
import secrets
import time
from contextlib import ExitStack, contextmanager

from lbforge.lab.layout import ENDPOINT_ADDRESS
from tests.chaos.cluster import SERVICE_ADDRESS, Cluster, nodes_in
from tests.lab.balancing.clients import outside
from tests.lab.observers import api_client, http_client, observing

REQUEST_SECONDS = 3
NAMESPACE = "/api/v1/namespaces/default"
# Few, as `encrypt rotate-key` rewrites them all.
WRITES_PER_SECRET = 20


class Clients:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._call = api_client(cluster, ENDPOINT_ADDRESS, 6443, REQUEST_SECONDS)
        self._batch, self._numbers = f"w{secrets.token_hex(4)}", itertools.count()
        self.observers = {}

    @contextmanager
    def running(self):
        requests = {
            "writer": (self._write, 0.5),
            "api": (self._list_nodes, 0.3),
            "service": (http_client(SERVICE_ADDRESS, 80, seconds=REQUEST_SECONDS), 0.2),
        }
        with ExitStack() as stack:
            for name, (request, interval) in requests.items():
                client = observing(self._cluster, None, request, interval)
                self.observers[name] = stack.enter_context(client)
            yield self

    def counts(self) -> dict[str, tuple[int, int]]:
        """Answered and failed requests so far."""
        return {name: (len(o.results), len(o.failures)) for name, o in self.observers.items()}

    def acknowledged(self) -> list[str]:
        return list(self.observers["writer"].results)

    def node_samples(self, since: float):
        return [sample for sample in list(self.observers["api"].results) if sample[0] >= since]

    def stored_on(self, host: str) -> set[str]:
        call = api_client(self._cluster, self._cluster.addresses[host], 6443)
        paths = (
            f"{NAMESPACE}/{kind}?labelSelector={self._batch}" for kind in ("configmaps", "secrets")
        )
        lists = (outside(self._cluster, call, path, seconds=20) for path in paths)
        return {item["metadata"]["name"] for listed in lists for item in listed["items"]}

    def _write(self) -> str:
        number = next(self._numbers)
        kind = "configmaps" if number % WRITES_PER_SECRET else "secrets"
        metadata = {"name": f"{self._batch}-{number}", "labels": {self._batch: ""}}
        body = {"metadata": metadata, "data": {"word": "aHVzaA=="}}
        return self._call(f"{NAMESPACE}/{kind}", "POST", body)["metadata"]["name"]

    def _list_nodes(self):
        asked = time.time()
        nodes = nodes_in(self._call("/api/v1/nodes"))
        out = [(name, "cordoned") for name, node in nodes.items() if node.cordoned]
        out += [(name, "NotReady") for name, node in nodes.items() if not node.ready]
        return asked, time.time(), out
