"""Where the agent tells keepalived whether this host is a node, and which others are."""

from lbforge.agent_api.membership import ENDPOINT_FILE, MEMBER, MEMBERSHIP_FILE
from lbforge.config.paths import RUNTIME
from lbforge.services.cluster import Cluster
from lbforge.services.process import File

AGENT = "lbforge-agent"
LIVE = f"{RUNTIME}/standing"
"""The agent's live files, inside both containers. On the host they outlast a reboot."""
_NODES = f"{RUNTIME}/nodes"
NODES_FILE = f"{_NODES}/addresses"


def binds(cluster: Cluster) -> tuple[str, ...]:
    return f"{cluster.paths.files}/{AGENT}/live:{LIVE}", f"{_NODES}:{_NODES}"


def live_files(cluster: Cluster) -> dict[str, File]:
    where = ""
    if endpoint := cluster.endpoint:
        # Behind another provider's name, the address may change at any time.
        fixed = endpoint.address if endpoint.provider == "vrrp" else None
        where = f"{fixed or endpoint.host} {endpoint.port}"
    return {MEMBERSHIP_FILE: File(f"{MEMBER}\n"), ENDPOINT_FILE: File(f"{where}\n")}
