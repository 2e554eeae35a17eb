"""The long-running agent: follows the Nodes and keeps this host true to them."""

import logging
import os
import socket
import ssl
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from lbforge.agent.addresses.controllers import address_controllers
from lbforge.agent.backends import Backends, Candidate, summarize_candidate
from lbforge.agent.controller import Controller, overall_health
from lbforge.agent.etcd_links import EtcdLinks
from lbforge.agent.haproxy import Haproxy
from lbforge.agent.health import Health, health_server
from lbforge.agent.informer import Informer
from lbforge.agent.ingress.controllers import ingress_loops
from lbforge.agent.metrics import Metrics
from lbforge.agent.network.controller import NoNetwork, PodNetwork
from lbforge.agent.network.topology import Node, summarize_node
from lbforge.agent.settings import BalancerSettings, Settings, load_settings
from lbforge.errors import InputError
from lbforge.kube.client import KubeClient, Object

DIAL_TIMEOUT = 2.0

log = logging.getLogger(__name__)


class NodeSummary(NamedTuple):
    network: Node
    backend: Candidate


def run(path: str) -> NoReturn:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("lbforge").setLevel(logging.INFO)
    settings = load_settings(Path(path))
    metrics, client = Metrics(), _client(settings)
    nodes = Informer(client, "/api/v1/nodes", _summarize)
    controllers = [_network(settings, nodes, metrics)]
    if settings.balancer:
        controllers.append(_backends(settings.balancer, nodes, metrics))
    if settings.etcd_port:
        links = EtcdLinks(settings.etcd_port, metrics)
        controllers.append(Controller("etcd-links", links.reconcile, [], metrics, resync=0.25))
    balancing, loops = address_controllers(settings.addresses, settings.node_name, client, metrics)
    controllers += balancing
    loops += ingress_loops(settings.ingress_classes, settings.node_name, client, metrics)
    health = partial(overall_health, controllers)
    server = health_server(settings.health_port, health, metrics.render)
    for loop in (nodes.run, *loops, *(controller.run for controller in controllers)):
        _start(loop)
    while True:
        server.serve_forever(poll_interval=3600)


def _summarize(node: Object) -> NodeSummary:
    return NodeSummary(summarize_node(node), summarize_candidate(node))


def _network(settings: Settings, nodes: Informer[NodeSummary], metrics: Metrics) -> Controller:
    network = PodNetwork(settings.network) if settings.network else NoNetwork(settings.cni_conf_dir)

    def reconcile() -> Health:
        return network.reconcile(node.network for node in (nodes.cache or {}).values())

    return Controller("network", reconcile, [nodes], metrics, resync=5)


def _backends(
    settings: BalancerSettings, nodes: Informer[NodeSummary], metrics: Metrics
) -> Controller:
    backends = Backends(settings, Haproxy(settings.socket_directory), metrics)

    def reconcile() -> Health:
        # Cut off from the API, the agent may know less than the CLI, which then seeds the file.
        if not nodes.is_current():
            return Health(True, "ok")
        return backends.reconcile(node.backend for node in (nodes.cache or {}).values())

    # Each reload leaves a worker behind for as long as its watches last, so they are spaced out.
    return Controller("backends", reconcile, [nodes], metrics, resync=10, min_interval=1)


def _client(settings: Settings) -> KubeClient:
    try:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(settings.ca_file)
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    except OSError as error:
        files = f"{settings.ca_file}, {settings.cert_file} and {settings.key_file}"
        raise InputError(f"cannot load the credentials {files}: {error}") from error
    return KubeClient([lambda: socket.create_connection(settings.api_server, DIAL_TIMEOUT)], tls)


def _start(work: Callable[[], object]) -> None:
    """An agent that lost a thread would look healthy, so it dies instead and is restarted."""

    def guarded() -> None:
        try:
            work()
        except Exception:
            log.exception("unexpected failure")
        os._exit(1)

    threading.Thread(target=guarded, daemon=True).start()
