"""What the user's SSH config says of a host.

`ssh -G` answers, since no other parser knows Include, Match and each platform's own keywords.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from lbforge.errors import InputError

Options = Mapping[str, Sequence[str]]
"""Every value of each keyword, which is in lower case."""

OVERRIDE = "LBFORGE_SSH_CONFIG"
SYSTEM_CONFIG = "/etc/ssh/ssh_config"
# A `Match exec` may wait for a sign-in.
ANSWER_SECONDS = 120
_NO_HOME = Path("/nonexistent")


class SshConfigError(InputError):
    """ssh cannot use the config either."""


class SshConfig:
    def __init__(self, setting: str | None, system_config: str = SYSTEM_CONFIG) -> None:
        """`setting` is the cluster file's: a file, "none", or None for the usual files."""
        setting = os.environ.get(OVERRIDE) or setting
        self._system_config = system_config
        self.is_named = setting is not None
        self._ssh = shutil.which("ssh")
        self._file = Path(setting or "~/.ssh/config").expanduser()
        if setting is None:
            # ssh does not start for a user who has no account.
            can_run = bool(self._ssh) and _account_home() != _NO_HOME
            self._is_read = can_run or os.path.exists(self._file)  # noqa: PTH110
        else:
            self._is_read = setting != "none"

    def options(self, host: str, stated: Mapping[str, object]) -> Options:
        """`stated` outranks the config, and its Match lines see it. Empty if there is no config."""
        if not self._is_read:
            return {}
        if not self._ssh:
            raise self._failure("there is no ssh command to read it with; install OpenSSH's client")
        with self._file_option() as file:
            settings = (f"-o{keyword}={value}" for keyword, value in stated.items())
            answer = self._run([self._ssh, "-G", "-T", *file, *settings, "--", host])
        found: defaultdict[str, list[str]] = defaultdict(list)
        for line in answer.splitlines():
            keyword, _, value = line.partition(" ")
            if keyword in ("userknownhostsfile", "revokedhostkeys", "identityagent"):
                value = value.replace(f"{_account_home()}/.ssh/", f"{Path.home()}/.ssh/")
            found[keyword].append(value)
        if "hostname" not in found:
            raise self._failure(f"`{self._ssh} -G` does not answer as OpenSSH does")
        return dict(found)

    @contextmanager
    def _file_option(self) -> Iterator[tuple[str, ...]]:
        if self.is_named:
            yield "-F", str(self._file)
        elif _account_home() == Path.home():
            yield ()
        else:
            # ssh looks in the account's home whatever HOME says; our other paths follow HOME.
            # With -F it would leave the system's config out.
            with tempfile.NamedTemporaryFile("w") as both:
                both.write(f'Include "{self._file}" {self._system_config}\n')
                both.flush()
                yield "-F", both.name

    def _run(self, command: Sequence[str]) -> str:
        # Not a pipe, which a daemon that `Match exec` starts would hold open.
        with tempfile.TemporaryFile() as complaints:
            try:
                done = subprocess.run(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=complaints,
                    timeout=ANSWER_SECONDS,
                )
            except subprocess.TimeoutExpired:
                raise self._failure(f"a `Match exec` took over {ANSWER_SECONDS} s") from None
            except OSError as error:
                raise self._failure(f"{self._ssh}: {error.strerror}") from None
            complaints.seek(0)
            if done.returncode:
                said = complaints.read(2000).decode(errors="replace").splitlines()
                raise self._failure("; ".join(said) or f"ssh exited with {done.returncode}")
        return os.fsdecode(done.stdout)

    def _failure(self, reason: str) -> SshConfigError:
        return SshConfigError(
            f"cannot use the SSH config {self._file}: {reason}",
            hint="it may limit which hosts to trust; to do without it, set `ssh_config: none`",
        )


def _account_home() -> Path:
    if sys.platform == "win32":
        return Path.home()
    import pwd

    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:  # A container run under an id of the pipeline's choice.
        return _NO_HOME
