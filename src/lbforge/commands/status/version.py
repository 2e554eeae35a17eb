"""`version`: the release that the cluster runs."""

from dataclasses import dataclass

from lbforge.cluster.connection import Transport, existing_state, open_session
from lbforge.commands.status.inquiry import Inquiry
from lbforge.commands.status.patience import Patience
from lbforge.commands.status.stored import read_stored
from lbforge.commands.status.upgrade import Upgrade, unfinished_upgrade
from lbforge.config.model import ClusterConfig, Role
from lbforge.config.releases import numbers
from lbforge.errors import LbforgeError
from lbforge.progress import Progress
from lbforge.services.components import COMPONENTS

_KUBERNETES = [each.name for each in COMPONENTS if each.max_skew is not None]


@dataclass(frozen=True)
class Version:
    version: str
    """During an upgrade, that of the oldest of Kubernetes' processes."""
    upgrade: Upgrade | None


def cluster_version(
    config: ClusterConfig, transport: Transport, progress: Progress, patience: Patience
) -> Version:
    state = existing_state(config)
    with open_session(config, transport, progress) as session:
        servers = [node.name for node in config.with_role(Role.CONTROLPLANE)]
        unreachable = session.fleet.unreachable
        if unreachable.keys() >= {*servers}:
            reasons = dict.fromkeys(str(unreachable[name]) for name in servers)
            raise LbforgeError("no control-plane host can be reached:", details=reasons)
        for reason in unreachable.values():
            progress.warn(f"left out: {reason.message}")
        inquiry = Inquiry(session, state, patience.survey(session.fleet))
        upgrade = unfinished_upgrade(inquiry, read_stored(inquiry).state)
        behind = upgrade.pending.values() if upgrade else ()
        # Such a process may also be behind by its image alone.
        older = {own.get(name, "") for own in behind for name in _KUBERNETES}
        oldest = min((each for each in older if each.startswith("v")), key=numbers, default=None)
        # An upgrade that was interrupted may have left no API server to ask.
        return Version(oldest or inquiry.clients.kube.get("/version")["gitVersion"], upgrade)
