"""What the rest of lbforge needs to know about a component, apart from its process."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from lbforge.config.model import Role
from lbforge.services.cluster import Cluster, Member
from lbforge.services.process import Process


class StartGroup(Enum):
    """On every host, a group is healthy before the next one starts."""

    BEFORE_API = auto()
    API = auto()
    AFTER_API = auto()


class RolloutStage(Enum):
    """When a running process is replaced. `plan.waves` has the order, and how each stage goes."""

    ETCD = auto()
    API_SERVERS = auto()
    CONTROLLERS = auto()
    NODES = auto()
    """The node is cordoned for it, and drained if the file says so."""
    BALANCERS = auto()
    KEEPALIVED = auto()
    VIPS = auto()


@dataclass(frozen=True, kw_only=True)
class Component:
    name: str
    """Of its process and its container."""
    aliases: tuple[str, ...] = ()
    """Other names that the command line takes for it."""
    role: Role | None = None
    """The role of the hosts that run it. None stands for every host."""
    process: Callable[[Cluster, Member], Process | None]
    """Pure. It returns None where the cluster file has no use for the component."""
    start: StartGroup
    rollout: RolloutStage
    has_certificate: bool = False
    """Whether its process has one from the keyring, which `cert rotate --service` can renew."""
    max_skew: int | None = None
    """For a program of Kubernetes: how many minors it may be behind the API servers' next one."""
    holds_addresses: bool = False
    """It adds addresses to the host, and only drops them if it is stopped rather than killed."""
