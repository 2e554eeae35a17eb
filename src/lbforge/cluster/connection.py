"""One command's connection to a cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from lbforge.config.model import ClusterConfig, Node
from lbforge.config.paths import HostPaths, state_path
from lbforge.errors import RefusedError
from lbforge.hosts.fleet import Fleet, connect
from lbforge.hosts.ssh.hostkeys import HostKeyPolicy
from lbforge.images.ledger import Ledger
from lbforge.pki.keyring import now
from lbforge.plan.expiry import keyring_warnings
from lbforge.progress import Progress
from lbforge.state.model import State
from lbforge.state.ownership import own_state


@dataclass(frozen=True)
class Trust:
    """The command line's say on SSH host keys."""

    accept: tuple[str, ...] = ()
    strict: bool = False


@dataclass(frozen=True)
class Session:
    config: ClusterConfig
    paths: HostPaths
    fleet: Fleet
    host_keys: Mapping[str, str]
    progress: Progress
    former: Fleet = field(default_factory=lambda: Fleet({}, {}))
    """The hosts that have left the file but not yet the cluster."""
    unaided: set[str] = field(default_factory=set)
    """The hosts that could not get images from others, and so get them from the workstation."""
    ledger: Ledger = field(default_factory=Ledger)

    def of_former(self) -> "Session":
        return replace(self, fleet=self.former)

    def stored_state(self) -> State | None:
        """Read anew each time: until we hold the lock, another run may write it."""
        return own_state(self.config)


@contextmanager
def open_session(
    config: ClusterConfig,
    trust: Trust,
    progress: Progress,
    former: Sequence[Node] = (),
    *,
    only: str | None = None,
) -> Iterator[Session]:
    """With `only`, no other host is connected."""
    for warning in config.warnings:
        progress.warn(warning)
    state = own_state(config)
    live = state is not None and state.stage != "planned"
    warn_of_keys(state, progress)
    paths = HostPaths(state.fixed["prefix_path"] if state and live else config.prefix_path)
    policy = HostKeyPolicy(
        state.host_keys if state else {}, accept=trust.accept, strict=trust.strict
    )
    asked = tuple(node for node in config.nodes if only in (None, node.name))
    with connect(
        config.model_copy(update={"nodes": asked}), paths, policy, progress, former
    ) as fleet:
        listed, left = (fleet.only({n.name for n in nodes}) for nodes in (config.nodes, former))
        yield Session(config, paths, listed, policy.pins, progress, left)


def warn_of_keys(state: State | None, progress: Progress) -> None:
    for warning in keyring_warnings(state.keyring, now()) if state else ():
        progress.warn(warning)


def existing_state(config: ClusterConfig) -> State:
    path = state_path(config.path)
    state = own_state(config)
    if state is None or state.stage == "planned":
        raise RefusedError(
            f"there is no cluster yet: {path} " + ("records none" if state else "does not exist"),
            hint="create it with `lbforge up`, or fetch its state with `lbforge state recover`",
        )
    return state
