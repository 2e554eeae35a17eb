"""The agent's side of the directory that it shares with `lbforge-vips`; see services/vips.sh."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from lbforge.agent.commands import CommandError, run_command
from lbforge.agent.files import read_file, replace_file
from lbforge.balancer.announcing import addresses_in
from lbforge.errors import LbforgeError

RULES, IPVS, PROXY, VRRP = PARTS = ("rules", "ipvs", "proxy", "vrrp")


class Launcher:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def offered(self, part: str) -> str | None:
        return read_file(self._directory / f"{part}.conf")

    def offer(self, part: str, text: str | None) -> None:
        """None stops that part."""
        path = self._directory / f"{part}.conf"
        if text is not None:
            replace_file(path, text)
        else:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise LbforgeError(f"cannot remove {path}: {error.strerror}") from None
        self._say(b"\n")

    def is_running(self) -> bool:
        return self._say(b"")

    def drop_addresses(self) -> None:
        """Those that it left on the interfaces when it was killed."""
        held = addresses_in(read_file(self._directory / "loaded" / f"{VRRP}.conf") or "")
        commands = "".join(f"address delete {entry}\n" for entry in held)
        if commands:
            with suppress(CommandError):  # Most are on other nodes.
                run_command("ip", "-force", "-batch", "-", stdin=commands)

    def _say(self, line: bytes) -> bool:
        """A FIFO opens for writing only while something reads it."""
        try:
            bell = os.open(self._directory / "bell", os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                return False
            raise LbforgeError(f"cannot reach lbforge-vips: {error}") from None
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(bell, line)
        os.close(bell)
        return True
