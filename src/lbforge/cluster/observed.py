"""What is: the cluster as it was seen at one moment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from lbforge.config.model import Node
from lbforge.errors import LbforgeError
from lbforge.hosts.facts import Facts
from lbforge.plan.container import CLUSTER_LABEL
from lbforge.plan.diff import Deployed, is_running
from lbforge.state.model import State

Found = TypeVar("Found")


@dataclass(frozen=True, kw_only=True)
class ObservedHost(Deployed):
    node: Node
    facts: Facts
    info: Mapping[str, Any]
    """What `docker info` says."""
    newest_api: str

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def cluster_ids(self) -> set[str]:
        """The clusters that the host shows signs of, apart from our own containers."""
        labels = ((c.get("Labels") or {}).get(CLUSTER_LABEL) for c in self.foreign.values())
        return {found for found in (self.facts.cluster_id, *labels) if found}

    def runs(self, *processes: str) -> bool:
        """Whether any of them is running."""
        return any(is_running(self.containers.get(process)) for process in processes)

    def belongs_to(self, cluster_id: str | None) -> bool:
        return bool(self.containers or (cluster_id and self.facts.cluster_id == cluster_id))


@dataclass(frozen=True, kw_only=True)
class Observed:
    stored: State | None
    """The state file."""
    hosts: Mapping[str, ObservedHost]
    """The file's hosts that can be reached."""
    unreachable: Mapping[str, LbforgeError] = field(default_factory=dict)
    interrupted: Mapping[str, ObservedHost] = field(default_factory=dict)
    """Those of the unreachable that answered earlier in this command, as they were then."""
    leaving: Mapping[str, ObservedHost] = field(default_factory=dict)
    """The hosts that have left the file but not the cluster, and can be reached."""
    lost: Mapping[str, LbforgeError] = field(default_factory=dict)
    """Why each of the other hosts that have left the file cannot be reached."""
    newcomers: frozenset[str] = frozenset()
    """The file's hosts that have yet to join a cluster that exists."""
    facts: Mapping[object, object] = field(default_factory=dict)
    """What each fact that a phase asked for has returned or raised."""

    @property
    def members(self) -> list[str]:
        """The reachable hosts that are part of the cluster already."""
        return [name for name in self.hosts if name not in self.newcomers]

    @property
    def known(self) -> dict[str, ObservedHost]:
        """For versions: a host that stops answering us may well go on running its own."""
        return {**self.interrupted, **self.hosts}

    @property
    def is_new(self) -> bool:
        """Whether nothing of the cluster has been started yet."""
        return self.stored is None or self.stored.stage == "planned"

    def __getitem__(self, fact: Callable[..., Found]) -> Found:
        """Raises the error with which the fact could not be read."""
        if isinstance(found := self.facts[fact], LbforgeError):
            raise found
        return cast(Found, found)

    def get(self, fact: Callable[..., Found]) -> Found | None:
        """None if the fact could not be read."""
        return None if isinstance(self.facts[fact], LbforgeError) else self[fact]
