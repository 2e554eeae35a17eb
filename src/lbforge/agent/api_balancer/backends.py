"""Keeps this node's HAProxy pointed at the API servers."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address

from lbforge.agent.api_balancer.haproxy import Haproxy
from lbforge.agent.files import read_file, replace_file
from lbforge.agent.health import Health
from lbforge.agent.metrics import Metrics
from lbforge.agent.settings.main import BalancerSettings
from lbforge.balancer.haproxy import API_SERVER_LABEL, fingerprint_in, render_backends, servers_in
from lbforge.errors import LbforgeError
from lbforge.kube.client import Object

ROLE_PREFIX = "node-role.kubernetes.io/"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """What a Node says about being a backend. None of it is the kubelet's to set."""

    name: str
    address: str | None
    labelled: bool


def summarize_candidate(node: Object) -> Candidate:
    labels, address = node["metadata"].get("labels") or {}, None
    with suppress(ValueError):
        address = str(IPv4Address(labels.get(API_SERVER_LABEL)))
    labelled = any(key.startswith(ROLE_PREFIX) for key in labels)
    return Candidate(node["metadata"]["name"], address, labelled)


def wanted_servers(nodes: Iterable[Candidate], present: Mapping[str, str]) -> dict[str, str]:
    """Nodes register bare and are labelled one by one. Until then, they stay as they are."""
    wanted = {}
    for node in nodes:
        if address := node.address or (None if node.labelled else present.get(node.name)):
            wanted[node.name] = address
    return wanted


class Backends:
    def __init__(self, settings: BalancerSettings, haproxy: Haproxy, metrics: Metrics) -> None:
        self._settings = settings
        self._haproxy = haproxy
        self._metrics = metrics
        metrics.count("haproxy_reloads_total", 0)

    def reconcile(self, nodes: Iterable[Candidate]) -> Health:
        settings, before = self._settings, self._read()
        present, nodes = servers_in(before), list(nodes)
        wanted = wanted_servers(nodes, present)
        if not any(node.address for node in nodes) or self._would_strand(present, wanted):
            wanted = present
        if not wanted:
            return Health(False, "neither the Nodes nor the backends file name an API server")
        text = render_backends(wanted, settings.tls_directory, pulse=settings.pulse)
        # HAProxy itself is the record, so a fingerprint counts only once it has been loaded.
        if self._haproxy.fingerprint() == fingerprint_in(text) and text == before:
            return Health(True, "ok")

        self._haproxy.validate(text)
        self._write(text)
        try:
            self._haproxy.reload()
        except LbforgeError:
            self._write(before)
            raise
        self._metrics.count("haproxy_reloads_total")
        log.info("HAProxy's backends are now %s", ", ".join(sorted(wanted.values())))
        return Health(True, "ok")

    def load_file(self) -> None:
        """While the API is out of reach. lbforge may have been stopped between its writing the
        file and its signal to HAProxy.
        """
        written = fingerprint_in(self._read())
        if written and written != self._haproxy.fingerprint():
            self._haproxy.reload()
            self._metrics.count("haproxy_reloads_total")
            log.info("HAProxy has loaded the backends that lbforge wrote")

    def _would_strand(self, present: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
        """A list without the only servers that work would cut the agent off from any better one."""
        shrinks = wanted.items() < present.items()
        return shrinks and not wanted.keys() & self._haproxy.ready_servers()

    def _read(self) -> str:
        return read_file(self._settings.backends_file) or ""

    def _write(self, text: str) -> None:
        replace_file(self._settings.backends_file, text, 0o600)
