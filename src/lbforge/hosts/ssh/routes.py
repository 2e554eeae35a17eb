"""The way to each host: what the cluster file states, then what the SSH config adds."""

import hashlib
import os
import re
import shlex
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from lbforge.config.model import ClusterConfig, Node, SshTarget
from lbforge.errors import InputError
from lbforge.hosts.ssh.config import Options, SshConfig, SshConfigError
from lbforge.hosts.ssh.rules import ALGORITHM_KEYWORDS, Rules, expanded
from lbforge.progress import Progress

CONNECT_SECONDS = 10
# A proxy command often signs in somewhere first.
COMMAND_CONNECT_SECONDS = 30
MAX_JUMPS = 10

# Safe in `Match exec` and ProxyCommand, into which ssh pastes it unquoted.
_PLAIN_USER = re.compile(r"[\w.@+-]+")
_JUMP = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?/?")
_DEFAULT_IDENTITY = re.compile(r"~/\.ssh/id_(rsa|dsa|ecdsa|ed25519|xmss|mldsa\w*)(_sk)?")


@dataclass(frozen=True)
class Route:
    name: str = field(compare=False)
    """What messages call the host."""
    hostname: str
    port: int
    user: str
    pin: str
    """Its name among the state's host keys. A node's does not depend on anyone's SSH config."""
    known_as: str
    """Its name in known_hosts."""
    stated: SshTarget | None = field(default=None, compare=False)
    """None for a jump host that only the SSH config names."""
    rules: Rules = field(default_factory=Rules)
    identity_files: tuple[Path, ...] = ()
    certificate_files: tuple[Path, ...] = ()
    identities_only: bool = False
    agent: str | None = None
    """IdentityAgent: a socket or "none". None for the usual agent."""
    jump: "Route | None" = None
    command: str | None = None
    probe_seconds: float = 15
    """As ServerAliveInterval."""
    seconds: float = CONNECT_SECONDS
    reach_seconds: float | None = None
    """For the TCP connection alone, if less. A kernel accepts that at once, however busy it is."""

    def hurried(self, silence: float | None) -> "Route":
        """A ProxyCommand, and a longer ConnectTimeout, keep the time that they need."""
        if silence is None or self.seconds > CONNECT_SECONDS:
            return self
        jump = self.jump and self.jump.hurried(silence)
        return replace(self, reach_seconds=silence, seconds=max(self.seconds, silence), jump=jump)

    @property
    def place(self) -> str:
        return host_and_port(self.hostname, self.port)

    @property
    def is_direct(self) -> bool:
        return not (self.jump or self.command)

    @property
    def is_changed_by_ssh_config(self) -> bool:
        if not self.stated or self.command or (self.jump and not self.jump.stated):
            return True
        as_stated = (self.stated.spelling.lower(), self.stated.port)
        return (self.hostname.lower(), self.port) != as_stated


def pin_name(address: str, port: int) -> str:
    """A host's name in known_hosts and among the pins."""
    return address if port == 22 else f"[{address}]:{port}"


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Router:
    def __init__(self, config: ClusterConfig, progress: Progress) -> None:
        self._ssh_config = SshConfig(config.ssh_config)
        self._progress = progress
        self._warned: dict[str, object] = {}
        self._jumps: dict[str, Route] = {}
        bastion = config.bastion_host
        self._bastion = bastion and self._route("bastion", bastion, may_divert=False)

    def to(self, node: Node) -> Route:
        """A bastion_host is the whole way: no proxy of the SSH config comes before or after it."""
        route = self._route(node.name, node, may_divert=not self._bastion)
        return replace(route, jump=self._bastion) if self._bastion else route

    def _route(self, name: str, target: SshTarget, *, may_divert: bool) -> Route:
        stated: dict[str, object] = {} if may_divert else {"ProxyJump": "none"}
        if target.states_port:
            stated["Port"] = target.port
        if target.user and _PLAIN_USER.fullmatch(target.user):
            stated["User"] = target.user
        options = self._ssh_config.options(target.spelling, stated)
        route = _described(name, target.spelling, options, target)
        try:
            return self._diverted(route, target.spelling, options, 0) if may_divert else route
        except SshConfigError as error:
            if self._ssh_config.is_named or not target.user:
                raise
            if self._warned.setdefault(error.message, error) is error:
                self._progress.warn(f"{error.message}; going on without its proxy")
            return route

    def _diverted(self, route: Route, alias: str, options: Options, depth: int) -> Route:
        if jumps := _first(options, "proxyjump"):
            return replace(route, jump=self._jump(jumps, depth + 1))
        if not (command := _first(options, "proxycommand")):
            return route
        if _first(options, "proxyusefdpass") == "yes":
            raise SshConfigError(f"{route.name}: the SSH config's ProxyUseFdpass is not supported")
        if "%r" in command and not _PLAIN_USER.fullmatch(route.user):
            raise InputError(f"{route.name}: the user {route.user!r} cannot go into a ProxyCommand")
        return replace(
            route,
            command=expanded(command, _tokens(route, alias, options)),
            seconds=max(route.seconds, COMMAND_CONNECT_SECONDS),
        )

    def _jump(self, chain: str, depth: int) -> Route:
        """The last host of a ProxyJump. As in ssh, only the first may have a proxy of its own."""
        if chain in self._jumps:
            return self._jumps[chain]
        before, _, last = chain.rpartition(",")
        if depth > MAX_JUMPS:
            raise SshConfigError(f"the SSH config's ProxyJump goes round in a loop through {last}")
        if not (parts := _JUMP.fullmatch(last.strip())):
            raise SshConfigError(f"the SSH config's ProxyJump {last} is not [user@]host[:port]")
        alias = parts[2] or parts[3]
        given = {"User": parts[1], "Port": parts[4], "ProxyJump": before}
        options = self._ssh_config.options(alias, {k: v for k, v in given.items() if v})
        route = _described(f"jump host {alias}", alias, options, None)
        self._jumps[chain] = self._diverted(route, alias, options, depth)
        return self._jumps[chain]


def _described(name: str, alias: str, options: Options, target: SshTarget | None) -> Route:
    hostname = _first(options, "hostname") or alias.lower()
    port = int(_first(options, "port") or (target.port if target else 22))
    if not (user := (target and target.user) or _first(options, "user")):
        raise InputError(
            f"{name}: no user to log in as", hint="set `user` for it, or User in the SSH config"
        )
    known_as = _first(options, "hostkeyalias") or pin_name(hostname, port)
    pin = pin_name(target.address, target.port) if target else known_as
    route = Route(name, hostname, port, user, pin, known_as, target)
    if not options:
        return route
    tokens = _tokens(route, alias, options)
    identities = options.get("identityfile", ())
    # With no IdentityFile, ssh lists all its defaults.
    if len(identities) > 3 and all(map(_DEFAULT_IDENTITY.fullmatch, identities)):
        identities = ()
    timeout = _first(options, "connecttimeout")
    return replace(
        route,
        rules=_rules(options, tokens),
        identity_files=tuple(_path(f, tokens) for f in identities if f != "none"),
        certificate_files=tuple(_path(f, tokens) for f in options.get("certificatefile", ())),
        identities_only=_first(options, "identitiesonly") == "yes",
        agent=_agent(options, tokens),
        seconds=max(CONNECT_SECONDS, int(timeout) if timeout.isdecimal() else 0),
    )


def _first(options: Options, keyword: str) -> str:
    return next(iter(options.get(keyword, ())), "")


def _rules(options: Options, tokens: Mapping[str, str]) -> Rules:
    checking, strict_because = _first(options, "stricthostkeychecking"), ""
    if checking in ("true", "yes"):
        strict_because = "StrictHostKeyChecking"
    elif checking == "ask" and _first(options, "batchmode") == "yes":
        strict_because = "BatchMode"
    try:
        command = shlex.split(_first(options, "knownhostscommand"))
    except ValueError as error:
        raise SshConfigError(f"the SSH config's KnownHostsCommand: {error}") from None
    lists = {keyword: _first(options, keyword.lower()) for keyword in ALGORITHM_KEYWORDS}
    # Its name before OpenSSH 8.5.
    lists["PubkeyAcceptedAlgorithms"] += _first(options, "pubkeyacceptedkeytypes")
    revoked = (file for file in options.get("revokedhostkeys", ()) if file != "none")
    return Rules(
        known_hosts=(
            *_files(options, "userknownhostsfile"),
            *_files(options, "globalknownhostsfile"),
        ),
        known_hosts_command=() if command == ["none"] else tuple(map(_with_environment, command)),
        tokens=tokens,
        revoked_keys=tuple(_path(file, tokens) for file in revoked),
        strict_because=strict_because,
        checks_address=_first(options, "checkhostip") == "yes"
        and checking not in ("false", "no", "off")
        and not _first(options, "hostkeyalias"),
        least_rsa_bits=int(_first(options, "requiredrsasize") or Rules.least_rsa_bits),
        algorithms=tuple((k, tuple(names.split(","))) for k, names in lists.items() if names),
    )


def _files(options: Options, keyword: str) -> list[str]:
    """ssh prints them on one line and unquoted, so a space may be within a name."""
    line = _first(options, keyword).replace("__PROGRAMDATA__", os.environ.get("PROGRAMDATA", ""))
    words, files = ([] if line == "none" else line.split(" ")), []
    while words:
        names = (" ".join(words[:count]) for count in range(len(words), 1, -1))
        files.append(next((name for name in names if os.path.exists(name)), words[0]))  # noqa: PTH110
        words = words[files[-1].count(" ") + 1 :]
    return files


def _agent(options: Options, tokens: Mapping[str, str]) -> str | None:
    value = _first(options, "identityagent")
    if value in ("", "SSH_AUTH_SOCK"):
        return None
    if variable := re.fullmatch(r"\$(\w+)", value):
        return os.environ.get(variable[1]) or "none"
    return str(_path(value, tokens))


def _tokens(route: Route, alias: str, options: Options) -> dict[str, str]:
    here, jump = socket.gethostname(), _first(options, "proxyjump")
    connection = f"{here}{route.hostname}{route.port}{route.user}{jump}"
    return {
        "%": "%",
        "C": hashlib.sha1(connection.encode(), usedforsecurity=False).hexdigest(),
        "d": str(Path.home()),
        "h": route.hostname,
        "i": str(os.getuid()) if hasattr(os, "getuid") else "",
        "j": jump,
        "k": _first(options, "hostkeyalias") or alias,
        "L": here.partition(".")[0],
        "l": here,
        "n": alias,
        "p": str(route.port),
        "r": route.user,
        "u": os.environ.get("USER") or os.environ.get("USERNAME") or Path.home().name,
    }


def _with_environment(text: str) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], ""), text)


def _path(text: str, tokens: Mapping[str, str]) -> Path:
    text = _with_environment(expanded(text, tokens))
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's raises for an unknown user
