"""A phase: one part of a command, as a value. A command is a tuple of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Never, TypeVar

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Fact
from lbforge.engine.effects import Effects
from lbforge.engine.steps import Step
from lbforge.errors import LbforgeError


@dataclass(frozen=True)
class Caution:
    """A warning. The command goes on."""

    text: str


@dataclass(frozen=True)
class Deferred:
    """A refusal that waits for its phase's turn, so that it holds up no earlier repair."""

    error: LbforgeError


Problem = LbforgeError | Caution | Deferred
"""A RefusedError or an InputError stops the command before it changes anything."""

Own = TypeVar("Own", bound=Step)


class Phase(ABC, Generic[Own]):
    """`check` and `decide` are pure. All that they may know of the cluster is in `seen`."""

    title: ClassVar[str]

    @property
    def facts(self) -> Sequence[Fact]:
        """What it needs beyond the hosts' containers and files. It finds each in `seen[fact]`."""
        return ()

    @property
    def probes(self) -> Sequence[Fact]:
        """Facts that need an image on the hosts. Each is None where that could not be provided."""
        return ()

    def check(self, want: Desired, seen: Observed) -> Iterable[Problem]:
        """An error that is raised counts as the last of its problems."""
        return ()

    @abstractmethod
    def decide(self, want: Desired, seen: Observed) -> Iterable[Own]: ...

    @abstractmethod
    def act(self, steps: Sequence[Own], effects: Effects) -> None:
        """Is called only if there are steps."""


class Check(Phase[Never]):
    """A phase that only refuses or warns."""

    def decide(self, want: Desired, seen: Observed) -> Iterable[Never]:
        return ()

    def act(self, steps: Sequence[Never], effects: Effects) -> None:
        raise AssertionError("a check has no steps")
