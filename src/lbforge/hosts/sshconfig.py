"""What the user's SSH config says of a host.

`ssh -G` answers, since no other parser knows Include, Match and each platform's own keywords.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from lbforge.errors import InputError

Options = Mapping[str, Sequence[str]]
"""Every value of each keyword, which is in lower case."""

OVERRIDE = "LBFORGE_SSH_CONFIG"
# A `Match exec` may wait for a sign-in.
ANSWER_SECONDS = 120


class SshConfigError(InputError):
    """ssh cannot use the config either."""


class SshConfig:
    def __init__(self, setting: str | None) -> None:
        """`setting` is the cluster file's: a file, "none", or None for the usual files."""
        setting = os.environ.get(OVERRIDE) or setting
        usual = Path.home() / ".ssh" / "config"
        self.is_named = setting is not None
        self._file: Path | None = None
        self._ssh = shutil.which("ssh")
        if setting is None:
            # ssh looks in the account's home whatever HOME says; our other paths follow HOME.
            self._file = None if _account_home() == Path.home() else usual
            self._is_read = os.path.exists(usual) or bool(self._ssh and not self._file)  # noqa: PTH110
        else:
            self._is_read = setting != "none"
            self._file = Path(setting).expanduser()

    def options(self, host: str, stated: Mapping[str, object]) -> Options:
        """`stated` outranks the config, and its Match lines see it. Empty if there is no config."""
        if not self._is_read:
            return {}
        if not self._ssh:
            raise self._failure("there is no ssh command to read it with; install OpenSSH's client")
        command = [self._ssh, "-G", "-T", *(("-F", str(self._file)) if self._file else ())]
        command += [f"-o{keyword}={value}" for keyword, value in stated.items()]
        found: defaultdict[str, list[str]] = defaultdict(list)
        for line in self._run([*command, "--", host]).splitlines():
            keyword, _, value = line.partition(" ")
            if keyword in ("userknownhostsfile", "identityagent"):
                value = value.replace(f"{_account_home()}/.ssh/", f"{Path.home()}/.ssh/")
            found[keyword].append(value)
        if "hostname" not in found:
            raise self._failure(f"`{self._ssh} -G` does not answer as OpenSSH does")
        return dict(found)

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
            f"cannot use the SSH config {self._file or '~/.ssh/config'}: {reason}"
        )


def _account_home() -> Path:
    if sys.platform == "win32":
        return Path.home()
    import pwd

    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:  # A container run under an id of the pipeline's choice.
        return Path("/nonexistent")
