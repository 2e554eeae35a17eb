"""What ssh knows of a host's keys: known_hosts, KnownHostsCommand and RevokedHostKeys."""

import base64
import hashlib
import hmac
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lbforge.hosts.errors import HostKeyError
from lbforge.hosts.ssh.certificates import RSA_SIGNATURES, Certificate, blob_in, decoded, kind_of
from lbforge.hosts.ssh.routes import Route
from lbforge.hosts.ssh.rules import GLOBAL_KNOWN_HOSTS, USER_KNOWN_HOSTS, expanded

COMMAND_SECONDS = 60

_AUTHORITY, _REVOKED = "@cert-authority", "@revoked"
_KRL_MAGIC = b"SSHKRL\n\0"


class _Entry(NamedTuple):
    marker: str
    hosts: str
    key: str


class Known(NamedTuple):
    """Each as `TYPE BASE64`."""

    keys: list[str]
    authorities: list[str]
    revoked: list[str]


def fingerprint(key: str | bytes) -> str:
    digest = hashlib.sha256(decoded(key.split()[1]) if isinstance(key, str) else key).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def key_line(blob: bytes) -> str:
    return f"{kind_of(blob)} {base64.b64encode(blob).decode()}"


class KnownHosts:
    """Reads each file once for all hosts."""

    def __init__(self) -> None:
        self._entries, self._in_file = cache(_read_known_hosts), cache(self._search)

    def about(self, route: Route, name: str, reason: str, shown: bytes | None = None) -> Known:
        """`reason` is what ssh tells a KnownHostsCommand: ORDER, HOSTNAME or ADDRESS."""
        found = [e for path in route.rules.known_hosts for e in self._in_file(path, name.lower())]
        # Always, or a `UserKnownHostsFile /dev/null` for all hosts would lift revocations.
        for path in (*USER_KNOWN_HOSTS, *GLOBAL_KNOWN_HOSTS):
            found += [e for e in self._in_file(path, name.lower()) if e.marker == _REVOKED]
        if route.rules.known_hosts_command:
            found += _concerning(_parsed(_ask_command(route, name, reason, shown)), name.lower())
        keys = ([e.key for e in found if e.marker == m] for m in ("", _AUTHORITY, _REVOKED))
        return Known(*keys)

    def _search(self, path: str, name: str) -> list[_Entry]:
        return _concerning(self._entries(path), name)


def is_among(lines: Iterable[str], keys: Sequence[bytes]) -> bool:
    """As in ssh's revocations, a certificate in the list stands for its key."""
    listed = map(blob_in, lines)
    return any(blob == key or Certificate(blob).fits(key) for blob in listed for key in keys)


def is_revoked_by(route: Route, path: Path, shown: bytes, keys: Sequence[bytes]) -> bool:
    """`keys` are the plain key and its authority. Like ssh, refuse all if the file is faulty."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise _undecided(route, f"RevokedHostKeys {path}: {error.strerror}") from None
    if content.startswith(_KRL_MAGIC):
        return _is_in_krl(route, path, shown)
    lines = [line.strip() for line in content.decode(errors="replace").splitlines()]
    for number, line in enumerate(lines, 1):
        if line and line[0] != "#" and not blob_in(line):
            raise _undecided(route, f"RevokedHostKeys {path}: line {number} is not a public key")
    return is_among((line for line in lines if blob_in(line)), keys)


def _is_in_krl(route: Route, path: Path, shown: bytes) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        (key := Path(folder, "host.pub")).write_text(f"{key_line(shown)}\n")
        done = _run(route, "RevokedHostKeys", ["ssh-keygen", "-Q", "-f", str(path), str(key)])
    if done.returncode and b"REVOKED" not in done.stdout:
        raise _undecided(route, f"RevokedHostKeys {path}: {_complaint(done)}")
    return bool(done.returncode)


def _ask_command(route: Route, name: str, reason: str, shown: bytes | None) -> str:
    kind, data = key_line(shown).split() if shown else ("NONE", "NONE")
    digest = fingerprint(shown) if shown else "NONE"
    tokens = {**route.rules.tokens, "H": name, "I": reason, "f": digest, "K": data, "t": kind}
    program, *words = route.rules.known_hosts_command
    done = _run(route, "KnownHostsCommand", [program, *(expanded(w, tokens) for w in words)])
    if done.returncode:
        raise _undecided(route, f"KnownHostsCommand ({program}): {_complaint(done)}")
    return done.stdout.decode(errors="replace")


def _run(route: Route, keyword: str, command: list[str]) -> subprocess.CompletedProcess[bytes]:
    """Messages show no argument, as one may be a password."""
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=COMMAND_SECONDS
        )
    except OSError as error:
        reason = str(error.strerror)
    except subprocess.TimeoutExpired:
        reason = f"no answer in {COMMAND_SECONDS} s"
    raise _undecided(route, f"{keyword} ({command[0]}): {reason}")


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr[-500:].decode(errors="replace").strip() or f"exit status {done.returncode}"


def _undecided(route: Route, reason: str) -> HostKeyError:
    return HostKeyError(f"{route.name}: its SSH host key cannot be checked: {reason}")


def _read_known_hosts(path: str) -> list[_Entry]:
    try:
        return _parsed(Path(os.path.expanduser(path)).read_text(errors="replace"))  # noqa: PTH111
    except OSError:
        return []


def _parsed(text: str) -> list[_Entry]:
    """paramiko's reader knows no wildcards or markers, keeps one key of a type for a host, and
    gives up at the first line that it cannot read.
    """
    entries = []
    for line in map(str.strip, text.splitlines()):
        match line.split() if line.startswith("@") else ["", *line.split()]:
            case [marker, hosts, kind, data, *_] if hosts[0] != "#" and decoded(data):
                kind = "ssh-rsa" if kind in RSA_SIGNATURES else kind
                entries.append(_Entry(marker, hosts, f"{kind} {data}"))
    return entries


def _concerning(entries: Iterable[_Entry], name: str) -> list[_Entry]:
    return [e for e in entries if e.marker == _REVOKED or _names_host(e.hosts, name)]


def _names_host(hosts: str, name: str) -> bool:
    if hosts.startswith("|1|"):
        salted, digest = _hashed(hosts)
        attempt = salted.copy()
        attempt.update(name.encode())
        return attempt.digest() == digest
    # Brackets hold the address of a host with a port; they are not a character class.
    patterns = hosts.lower().replace("[", "[[]").split(",")
    matching = [pattern for pattern in patterns if fnmatchcase(name, pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


@cache
def _hashed(hosts: str) -> tuple[hmac.HMAC, bytes]:
    """Each host is tried against each line. `hmac.digest` would switch threads every time."""
    salt, _, digest = hosts[3:].partition("|")
    return hmac.new(decoded(salt), digestmod="sha1"), decoded(digest)
