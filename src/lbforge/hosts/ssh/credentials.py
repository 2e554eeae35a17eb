"""Which keys and certificates to log in with, and in which order."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from lbforge.config.model import SshTarget
from lbforge.errors import InputError
from lbforge.hosts.ssh import keyfiles
from lbforge.hosts.ssh.agent import Agent
from lbforge.hosts.ssh.certificates import SUFFIX, Certificate, blob_in, kind_of
from lbforge.hosts.ssh.keyfiles import LockedError
from lbforge.hosts.ssh.routes import Route

USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


@dataclass(frozen=True)
class Identity:
    blob: bytes
    """The public key or certificate to show."""
    origin: str
    sign: Callable[[bytes, str], bytes] = field(repr=False)
    """Takes the data and the algorithm."""

    @property
    def certificate(self) -> Certificate | None:
        return Certificate(self.blob) if kind_of(self.blob).endswith(SUFFIX) else None


@dataclass
class Offer:
    identities: list[Identity] = field(default_factory=list)
    passed_over: list[InputError] = field(default_factory=list)
    """Why a key that may have been the right one is not among them."""


class Credentials:
    def __init__(self, cluster_key: Path | None = None) -> None:
        """`cluster_key` is the file's top-level one, which jump hosts are offered too."""
        self._cluster_key = cluster_key
        self._agents: dict[str | None, Agent] = {}

    def offer_for(self, route: Route) -> Offer:
        """May ask for a passphrase, so call it before anything else uses the terminal."""
        target = route.stated
        if target and target.ssh_agent_auth:
            offer = self._from_agent(route)
        elif target and target.ssh_key:
            text = target.ssh_key.get_secret_value()
            offer = Offer(self._key(route, text, f"ssh_key of {route.name}", None, ask=True))
        elif target and target.ssh_key_path:
            offer = Offer(self._file(route, target.ssh_key_path, ask=True))
        else:
            offer = self._as_ssh_would(route)
        keys = offer.identities
        listed = [c for path in route.certificate_files for c in _certified(keys, _beside(path))]
        offer.identities = _distinct([*_stated_certificate(route, keys), *listed, *keys])
        return offer

    def _from_agent(self, route: Route) -> Offer:
        agent = self._agent(None if route.agent == "none" else route.agent)
        if not agent.keys:
            raise InputError(
                f"{route.name}: ssh_agent_auth is set, but no SSH agent offers a key: "
                + agent.absence,
                hint="check `ssh-add -l`",
            )
        # sshd allows few tries, so the keys that a file names go first.
        stated = route.stated.ssh_key_path if route.stated else None
        named: list[Identity] = []
        for path in filter(None, (stated, *route.identity_files)):
            held = _held(agent, _public_key(path), str(path))
            named += [*_certified(held, _beside(path, "-cert.pub")), *held]
        return Offer([*named, *_all_of(agent)])

    def _as_ssh_would(self, route: Route) -> Offer:
        offer = Offer()
        self._add_files(offer, route, route.identity_files)
        # A file that states `user` may count on the other keys, whatever `Host *` says.
        only_named = route.identities_only and not (route.stated and route.stated.user)
        if not only_named and route.agent != "none":
            offer.identities += _all_of(self._agent(route.agent))
        if not (only_named and route.identity_files):
            spares = [self._cluster_key, *(Path(usual).expanduser() for usual in USUAL_KEYS)]
            self._add_files(offer, route, [p for p in spares if p and os.access(p, os.F_OK)])
        if not offer.identities:
            raise InputError(
                f"{route.name}: no usable SSH key in the agent, the SSH config or ~/.ssh",
                details=dict.fromkeys(error.message for error in offer.passed_over),
                hint="set ssh_key_path in the cluster file, or add a key with ssh-add",
            )
        return offer

    def _add_files(self, offer: Offer, route: Route, paths: Iterable[Path]) -> None:
        for path in paths:
            try:
                # With other keys at hand, a locked one is not worth a question.
                offer.identities += self._file(route, path, ask=not offer.identities)
            except InputError as error:
                offer.passed_over.append(error)

    def _file(self, route: Route, path: Path, *, ask: bool) -> list[Identity]:
        keys = self._key(route, keyfiles.read(path), str(path), path, ask=ask)
        return [*_certified(keys, _beside(path, "-cert.pub")), *keys]

    def _key(
        self, route: Route, text: str, origin: str, path: Path | None, *, ask: bool
    ) -> list[Identity]:
        """A key that is locked, on a token or only public may be the agent's to sign with."""
        try:
            key = keyfiles.private_key(text, origin, ask=False)
        except InputError as error:
            public = _public_key(path) if path else keyfiles.public_part(text)
            if route.agent != "none" and (held := _held(self._agent(route.agent), public, origin)):
                return held
            if not (ask and isinstance(error, LockedError)):
                raise
            key = keyfiles.private_key(text, origin, ask=True)
        return [Identity(key.asbytes(), origin, lambda *what: key.sign_ssh_data(*what).asbytes())]

    def _agent(self, path: str | None) -> Agent:
        if path not in self._agents:
            self._agents[path] = Agent(path)
        return self._agents[path]


def _all_of(agent: Agent) -> list[Identity]:
    return [
        Identity(blob, f"{comment or kind_of(blob)} in the agent", partial(agent.sign, blob))
        for blob, comment in agent.keys.items()
    ]


def _held(agent: Agent, public_key: bytes, origin: str) -> list[Identity]:
    """The agent's certificates for a key, then the key."""
    found = [
        replace(each, origin=f"{origin} in the agent")
        for each in _all_of(agent)
        if public_key and (each.blob == public_key or Certificate(each.blob).fits(public_key))
    ]
    return sorted(found, key=lambda each: each.certificate is None)


def _beside(path: Path, suffix: str = "") -> tuple[str, str]:
    """The text of a file that need not exist, and its name."""
    name = f"{str(path).removesuffix('.pub')}{suffix}" if suffix else str(path)
    try:
        return keyfiles.read(Path(name)), name
    except InputError:
        return "", name


def _public_key(path: Path) -> bytes:
    return keyfiles.public_part(_beside(path)[0]) or blob_in(_beside(path, ".pub")[0])


def _certified(keys: Iterable[Identity], source: tuple[str, str]) -> list[Identity]:
    text, origin = source
    blob = blob_in(text)
    return [replace(k, blob=blob, origin=origin) for k in keys if Certificate(blob).fits(k.blob)]


def _stated_certificate(route: Route, keys: list[Identity]) -> list[Identity]:
    if not (route.stated and (source := _certificate_of(route.name, route.stated))):
        return []
    found = _certified(keys, source) or [key for key in keys if key.blob == blob_in(source[0])]
    if not found and not route.stated.ssh_agent_auth:
        origins = ", ".join(dict.fromkeys(key.origin for key in keys if not key.certificate))
        raise InputError(f"the certificate {source[1]} does not fit {origins or 'any key'}")
    return found


def _certificate_of(name: str, target: SshTarget) -> tuple[str, str] | None:
    if target.ssh_cert:
        return target.ssh_cert, f"ssh_cert of {name}"
    if target.ssh_cert_path:
        return keyfiles.read(target.ssh_cert_path, "certificate"), str(target.ssh_cert_path)
    return None


def _distinct(identities: Iterable[Identity]) -> list[Identity]:
    first: dict[bytes, Identity] = {}
    for identity in identities:
        first.setdefault(identity.blob, identity)
    return list(first.values())
