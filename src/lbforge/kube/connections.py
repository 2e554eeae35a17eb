"""Keep-alive TLS connections to whichever of several API servers answers."""

import http.client
import queue
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lbforge.errors import LbforgeError

Dialer = Callable[[], socket.socket]

CONNECT_TIMEOUT = 10.0
MAX_KEPT = 4


@dataclass(frozen=True, kw_only=True)
class Timing:
    """In seconds."""

    head_start: float = 1.0
    """A server that is silent for this long is raced by the next, but may win on a slow link."""
    connect: float = CONNECT_TIMEOUT
    max_idle: float = 15.0
    """The longer a connection idles, the likelier that its far end vanished without a word."""
    max_idle_if_fresh: float = 0.5
    """A request that cannot be repeated trusts only a connection that has just answered."""


class Connection(http.client.HTTPConnection):
    def __init__(self, server: int, sock: ssl.SSLSocket, hostname: str) -> None:
        super().__init__(hostname, self.default_port)  # Or an IPv6 address would be split.
        self.auto_open = 0  # Only a dialer knows the way to the server.
        self.sock = sock
        self.server = server
        self.idle_since: float | None = None

    def is_stale(self, max_idle: float) -> bool:
        if self.idle_since is not None and time.monotonic() - self.idle_since > max_idle:
            return True
        # All that a server says on an idle connection is goodbye.
        with selectors.DefaultSelector() as selector:
            selector.register(self.sock, selectors.EVENT_READ)
            return bool(selector.select(0))


class ConnectionPool:
    """Servers are known by their index among the dialers."""

    def __init__(
        self,
        dialers: Sequence[Dialer],
        tls: ssl.SSLContext,
        hostname: str,
        most_kept: int,
        timing: Timing,
    ) -> None:
        self._most_kept = most_kept
        self._timing = timing
        self._dialers = tuple(dialers)
        self._tls = tls
        self._hostname = hostname
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._preferred = 0

    def take(self, failures: dict[int, str], *, fresh: bool) -> Connection | None:
        """A connection to a server that is not in `failures`, which gains those that fail now."""
        max_idle = self._timing.max_idle_if_fresh if fresh else self._timing.max_idle
        with self._lock:
            while self._idle and self._preferred not in failures:
                connection = self._idle.pop()
                if not connection.is_stale(max_idle):
                    return connection
                connection.close()
            count = len(self._dialers)
            order = [(self._preferred + step) % count for step in range(count)]
        winner = self._race([server for server in order if server not in failures], failures)
        if winner is not None:
            self._prefer(winner.server)
        return winner

    def give_back(self, connection: Connection) -> None:
        with self._lock:
            is_wanted = connection.server == self._preferred and len(self._idle) < self._most_kept
            if is_wanted and connection.sock is not None:
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                connection.close()

    def shun(self, server: int) -> None:
        if server == self._preferred:
            self._prefer((server + 1) % len(self._dialers))
            self.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _prefer(self, server: int) -> None:
        with self._lock:
            while self._idle and server != self._preferred:
                self._idle.pop().close()
            self._preferred = server

    def _race(self, waiting: list[int], failures: dict[int, str]) -> Connection | None:
        outcomes: queue.SimpleQueue[tuple[int, Connection | Exception]] = queue.SimpleQueue()
        prize = threading.Lock()

        def attempt(server: int) -> None:
            try:
                connection = self._connect(server)
            except Exception as error:
                outcomes.put((server, error))
                return
            if prize.acquire(blocking=False):
                outcomes.put((server, connection))
            else:
                connection.close()

        running: set[int] = set()
        while waiting or running:
            patience = self._timing.head_start if len(waiting) > 1 else self._timing.connect
            if waiting:
                running.add(waiting[0])
                threading.Thread(target=attempt, args=[waiting.pop(0)], daemon=True).start()
            try:
                server, outcome = outcomes.get(timeout=patience)
            except queue.Empty:
                # Taking the prize makes latecomers hang up.
                if not waiting and prize.acquire(blocking=False):
                    failures.update(dict.fromkeys(running, "timed out while connecting"))
                    return None
                continue
            if isinstance(outcome, Connection):
                return outcome
            if not isinstance(outcome, OSError | LbforgeError):
                raise outcome
            running.remove(server)
            failures[server] = str(outcome)
        return None

    def _connect(self, server: int) -> Connection:
        with self._dialers[server]() as plain:  # Wrapping takes the descriptor over.
            plain.settimeout(self._timing.connect)
            if plain.family in (socket.AF_INET, socket.AF_INET6):
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            secure = self._tls.wrap_socket(plain, server_hostname=self._hostname)
        return Connection(server, secure, self._hostname)
