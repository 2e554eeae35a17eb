"""Whether this host is still part of the cluster, and which other addresses are."""

import logging
import os
import re
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from typing import NoReturn

from lbforge.agent.commands import run_command
from lbforge.agent.files import read_file, replace_file
from lbforge.agent.health import Health
from lbforge.agent.informer import Informer
from lbforge.agent.node_summary import NodeSummary
from lbforge.agent.settings.main import Settings
from lbforge.agent_api.denial import REMOVED
from lbforge.agent_api.membership import ENDPOINT_FILE, LEFT, MEMBERSHIP_FILE
from lbforge.balancer.haproxy import API_PORT, servers_in
from lbforge.balancer.keepalived import ADVERTS_TABLE
from lbforge.balancer.layout import in_order
from lbforge.errors import LbforgeError
from lbforge.kube.client import ApiError, KubeClient

Server = tuple[str, int]

# Seconds between two questions to the API servers.
IN_DOUBT, BESIDE_A_SERVER, AT_REST = 1, 5, 30

log = logging.getLogger(__name__)


class Membership:
    def __init__(
        self,
        settings: Settings,
        nodes: Informer[NodeSummary],
        connect: Callable[[Server], KubeClient],
        leave: Callable[[], NoReturn],
    ) -> None:
        self._settings = settings
        self._nodes = nodes
        self._connect = connect
        self._leave = leave
        self._asked = float("-inf")
        self._subscribers: list[Callable[[], None]] = []
        # The Nodes'. None until the API has listed them, and no server has denied this host.
        self.addresses: list[str] | None = None

    def subscribe(self, on_change: Callable[[], None]) -> None:
        self._subscribers.append(on_change)

    def reconcile(self) -> Health:
        cache = self._nodes.cache
        nodes = list((cache or {}).values())
        is_first_list = cache is not None and self.addresses is None
        if is_first_list or time.monotonic() - self._asked >= self._interval(nodes):
            self._leave_if_denied()
            self._asked = time.monotonic()
        if cache is not None:
            self._publish(in_order({str(n.network.address) for n in nodes if n.network.address}))
        return Health(True, "ok")

    def _interval(self, nodes: Collection[NodeSummary]) -> float:
        own = next((n for n in nodes if n.network.name == self._settings.node_name), None)
        if own is None or not self._nodes.is_current():
            return IN_DOUBT
        return BESIDE_A_SERVER if own.backend.address else AT_REST

    def _leave_if_denied(self) -> None:
        """Each server is asked by itself: one that left with this host would say that all is well,
        and HAProxy may well choose that one.
        """
        servers = self._servers()
        with ThreadPoolExecutor(len(servers)) as pool:
            answers = as_completed(pool.submit(self._denies, server) for server in servers)
            if any(answer.result() for answer in answers):
                self._leave()  # Without waiting for those that are silent.

    def _servers(self) -> set[Server]:
        settings = self._settings
        backends = servers_in(read_file(settings.balancer.backends_file) or "")
        servers = {settings.api_server, *((address, API_PORT) for address in backends.values())}
        # After a restore onto other hosts, no server that this one knows is in the cluster. The new
        # ones are behind the endpoint or, if this host has that address, contend for it.
        if settings.balancer.pulse:
            servers |= {(address, API_PORT) for address in contenders()}
        match (read_file(settings.live_directory / ENDPOINT_FILE) or "").split():
            case [host, port] if port.isdecimal():
                servers.add((host, int(port)))
        return servers

    def _denies(self, server: Server) -> bool:
        with closing(self._connect(server)) as client:
            try:
                client.get("/livez", exclude="etcd")  # The audit log leaves health checks out.
            except LbforgeError as error:
                if isinstance(error, ApiError) and error.status == 403 and REMOVED in error.message:
                    log.info("%s says that %s", server[0], REMOVED)
                    return True
        return False

    def _publish(self, addresses: list[str]) -> None:
        if addresses != self.addresses:
            self.addresses = addresses
            for on_change in self._subscribers:
                on_change()
        path, text = self._settings.nodes_file, "".join(f"{address}\n" for address in addresses)
        if text != read_file(path):
            replace_file(path, text)


def node_addresses(settings: Settings) -> list[str] | None:
    """The last that an agent has published since the host booted."""
    text = read_file(settings.nodes_file)
    return None if text is None else text.split()


def contenders() -> list[str]:
    """Those whose adverts for the API's address were just dropped. TLS tells who they are."""
    try:
        listing = run_command("nft", "list", "set", "ip", ADVERTS_TABLE, "strangers")
    except LbforgeError:  # keepalived is not running.
        return []
    return re.findall(r"\d+\.\d+\.\d+\.\d+", listing)


def has_left(settings: Settings) -> bool:
    return (read_file(settings.live_directory / MEMBERSHIP_FILE) or "").strip() == LEFT


def record_leaving(settings: Settings) -> None:
    """keepalived follows this file. Only lbforge writes it back, when it sets the host up anew."""
    with (settings.live_directory / MEMBERSHIP_FILE).open("w") as file:
        file.write(f"{LEFT}\n")
        file.flush()
        os.fsync(file.fileno())
