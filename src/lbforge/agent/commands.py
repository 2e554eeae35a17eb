"""Running the host's networking tools."""

import os
import subprocess
from collections.abc import Mapping

from lbforge.errors import LbforgeError

TIMEOUT = 30


class CommandError(LbforgeError):
    """The program ran and reported failure."""

    def __init__(self, command: tuple[str, ...], stderr: str) -> None:
        super().__init__(f"`{' '.join(command)}` failed: {' '.join(stderr.split())}")
        self.stderr = stderr


def run_command(
    *command: str, stdin: str = "", environment: Mapping[str, str] | None = None
) -> str:
    try:
        done = subprocess.run(
            command,
            input=stdin,
            env={**os.environ, **environment} if environment else None,
            capture_output=True,
            errors="surrogateescape",
            timeout=TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LbforgeError(f"cannot run {command[0]}: {error}") from error
    if done.returncode != 0:
        raise CommandError(command, done.stderr or done.stdout)  # As a CNI plugin reports.
    return done.stdout
