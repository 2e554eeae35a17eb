"""The node's HAProxy, through its master socket."""

import csv
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from lbforge.agent.commands import CommandError, run_command
from lbforge.balancer.haproxy import BACKEND, DEFAULTS, fingerprint_in
from lbforge.errors import LbforgeError

TIMEOUT = 10


class Haproxy:
    def __init__(self, socket_directory: Path) -> None:
        self._socket_directory = socket_directory

    def validate(self, backends: str) -> None:
        with NamedTemporaryFile("w", suffix=".cfg") as candidate:
            # HAProxy passes no configuration without a listener. A check binds nothing.
            candidate.write(f"{DEFAULTS}\nfrontend check from api\n    bind abns@check\n{backends}")
            candidate.flush()
            try:
                run_command("haproxy", "-c", "-f", candidate.name)
            except CommandError as error:
                said = _alerts(error.stderr).replace(candidate.name, "backends")
                raise LbforgeError(f"HAProxy rejects the new backends: {said}") from None

    def fingerprint(self) -> str | None:
        """That of the backends which the current worker has loaded."""
        return fingerprint_in(self._ask("@1 show backend"))

    def ready_servers(self) -> set[str]:
        rows = csv.DictReader(self._ask("@1 show stat -1 4 -1").splitlines())
        servers = (row for row in rows if row.get("# pxname") == BACKEND)
        return {server["svname"] for server in servers if server["status"].startswith("UP")}

    def reload(self) -> None:
        """The old worker keeps its connections, and on a failure its listeners too."""
        answer = self._ask("reload")
        if not answer.startswith("Success=1"):
            raise LbforgeError(f"HAProxy did not reload: {_alerts(answer) or 'it did not answer'}")

    def _ask(self, command: str) -> str:
        try:
            with self._connection() as master, master.makefile(errors="replace") as answer:
                master.sendall(f"{command}\n".encode())
                master.shutdown(socket.SHUT_WR)
                return answer.read()
        except OSError as error:
            raise LbforgeError(f"HAProxy does not answer `{command}`: {error}") from None

    @contextmanager
    def _connection(self) -> Iterator[socket.socket]:
        # Each version of the container has its own socket. While two overlap, the newer counts.
        paths = self._socket_directory.glob("*.sock")
        for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True):
            with socket.socket(socket.AF_UNIX) as master:
                master.settimeout(TIMEOUT)
                if master.connect_ex(str(path)) == 0:
                    yield master
                    return
        raise LbforgeError(f"HAProxy is not running: no live socket in {self._socket_directory}")


def _alerts(output: str) -> str:
    alerts = re.findall(r"^\[ALERT\] *\(\d+\) *: *(.*)$", output, re.MULTILINE)
    return " ".join(" ".join(alerts or [output]).split())
