"""What the etcd and control-plane hosts hold: their marks, and their copies of the state."""

from dataclasses import dataclass
from functools import partial

from lbforge.cluster.observe import observe
from lbforge.cluster.observed import ObservedHost
from lbforge.cluster.store import newest_copy
from lbforge.commands.status.inquiry import Inquiry
from lbforge.config.model import Role
from lbforge.parallel import attempt_each
from lbforge.state.model import State


@dataclass(frozen=True)
class Stored:
    hosts: dict[str, ObservedHost]
    state: State
    """The hosts' if that is newer, as during or after someone else's run."""


def read_stored(inquiry: Inquiry) -> Stored:
    local = inquiry.state

    def look_at(name: str) -> dict[str, ObservedHost]:
        inquiry.containers(name)  # First, as the next request then finds a connection to Docker.
        return inquiry.survey.get(partial(observe, inquiry.session, local.cluster_id, [name]))

    names = [node.name for node in inquiry.config.nodes if node.role != (Role.WORKER,)]
    outcomes = (found for found in attempt_each(look_at, names) if isinstance(found, dict))
    hosts = {name: host for found in outcomes for name, host in found.items()}
    copy = newest_copy(hosts, local.cluster_id)
    return Stored(hosts, copy if copy and copy.generation > local.generation else local)
