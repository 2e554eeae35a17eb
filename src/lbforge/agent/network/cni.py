"""The CNI configuration through which containerd attaches pods."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from lbforge.agent.files import read_file, replace_file
from lbforge.agent.network.topology import IpNetwork
from lbforge.agent_api.pod_network import LEASE_DIR, NETWORK

BRIDGE = "lbforge0"
CONFLIST = "10-lbforge.conflist"
CNI_VERSION = "1.0.0"


def render_conflist(pod_cidrs: Sequence[IpNetwork], mtu: int) -> str:
    bridge = {
        "type": "bridge",
        "bridge": BRIDGE,
        "mtu": mtu,
        "isDefaultGateway": True,
        "hairpinMode": True,
        "forceAddress": True,  # A Node that registers anew may get another range.
        "ipam": {
            "type": "host-local",
            "ranges": [[{"subnet": str(cidr)}] for cidr in pod_cidrs],
            "dataDir": LEASE_DIR,
        },
    }
    portmap = {"type": "portmap", "capabilities": {"portMappings": True}}
    conflist = {"cniVersion": CNI_VERSION, "name": NETWORK, "plugins": [bridge, portmap]}
    return json.dumps(conflist, indent=2) + "\n"


def ensure_conflist(directory: Path, pod_cidrs: Sequence[IpNetwork], mtu: int) -> Iterator[str]:
    path, content = directory / CONFLIST, render_conflist(pod_cidrs, mtu)
    if read_file(path) == content:
        return
    directory.mkdir(parents=True, exist_ok=True)
    replace_file(path, content)
    yield f"wrote {path} for {' and '.join(map(str, pod_cidrs))}, MTU {mtu}"


def remove_conflist(directory: Path) -> Iterator[str]:
    path = directory / CONFLIST
    if path.exists():
        path.unlink()
        yield f"removed {path}"
