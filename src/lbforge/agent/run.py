"""The long-running agent: follows the Nodes and keeps this host true to them."""

import logging
import os
import socket
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from lbforge.agent.health import Health, health_server
from lbforge.agent.informer import Informer
from lbforge.agent.network.controller import NoNetwork, PodNetwork
from lbforge.agent.network.topology import summarize_node
from lbforge.agent.settings import Settings, load_settings
from lbforge.errors import InputError
from lbforge.kube.client import KubeClient

RESYNC_INTERVAL = 5.0
RETRY_INTERVAL = 1.0
DIAL_TIMEOUT = 2.0

log = logging.getLogger(__name__)


def run(path: str) -> NoReturn:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("lbforge").setLevel(logging.INFO)
    settings = load_settings(Path(path))
    wake = threading.Event()
    nodes = Informer(_client(settings), "/api/v1/nodes", summarize_node, wake.set)
    network = PodNetwork(settings.network) if settings.network else NoNetwork(settings.cni_conf_dir)
    health: Health | None = None

    def check() -> Health:
        return health or Health(False, f"waiting for the Node list. {nodes.problem}".strip())

    server = health_server(settings.health_port, check)
    _start(lambda: server.serve_forever(poll_interval=3600))
    _start(nodes.run)
    while True:
        wake.wait(RESYNC_INTERVAL if check().ok else RETRY_INTERVAL)
        wake.clear()
        if nodes.cache is not None:
            previous, health = health, network.reconcile(nodes.cache.values())
            if health != previous:
                log.info("%s: %s", "healthy" if health.ok else "unhealthy", health.text)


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
