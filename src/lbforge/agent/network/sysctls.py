"""The kernel settings that pod traffic needs."""

from collections.abc import Iterator
from pathlib import Path

from lbforge.agent.commands import run_command
from lbforge.errors import LbforgeError

FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")
# Without it, a Service's reply from a pod on the same bridge skips the reverse translation.
BRIDGE_FILTERING = Path("/proc/sys/net/bridge/bridge-nf-call-iptables")


def ensure_sysctls() -> Iterator[str]:
    yield from _enable(FORWARDING)
    if not BRIDGE_FILTERING.exists():
        try:
            run_command("modprobe", "br_netfilter")
        except LbforgeError as error:
            raise LbforgeError(f"the kernel module br_netfilter is needed: {error}") from error
        yield "loaded br_netfilter"
    yield from _enable(BRIDGE_FILTERING)


def _enable(path: Path) -> Iterator[str]:
    if path.read_text().strip() != "1":
        path.write_text("1")
        yield f"set {path.name} to 1"
