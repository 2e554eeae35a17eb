"""Before a virtual address is claimed: does something answer on it, and who speaks VRRP here?"""

import json
import socket
import time
from contextlib import suppress

from lbforge.agent.commands import run_command

VRRP = 112
VRRP_GROUP = "224.0.0.18"
DISCARD_PORT = 9
# Longer than VRRP's usual second between adverts, and than the kernel's between two ARP requests.
LISTEN_SECONDS = 1.5


def survey(node_ip: str, interface: str, address: str) -> None:
    """Prints the neighbour that has the address, and the router ids heard with their senders."""
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, VRRP) as listener:
        membership = socket.inet_aton(VRRP_GROUP) + socket.inet_aton(node_ip)
        listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        _ask_neighbours(interface, address)
        routers = _listen(listener)
    shown = run_command("ip", "-json", "neighbour", "show", "to", address, "dev", interface)
    owners = [entry["lladdr"] for entry in json.loads(shown or "[]") if "lladdr" in entry]
    print(json.dumps({"owners": owners, "routers": sorted(routers)}), flush=True)


def _ask_neighbours(interface: str, address: str) -> None:
    """Any packet makes the kernel ask by ARP or NDP, which a host answers whatever its firewall."""
    run_command("ip", "neighbour", "flush", "to", address, "dev", interface)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sender, suppress(OSError):
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
        sender.sendto(b"", (address, DISCARD_PORT))


def _listen(listener: socket.socket) -> set[tuple[int, str]]:
    routers = set()
    deadline = time.monotonic() + LISTEN_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        listener.settimeout(left)
        with suppress(TimeoutError):
            packet, (sender, _) = listener.recvfrom(256)
            if len(advert := packet[4 * (packet[0] & 0xF) :]) >= 8:
                routers.add((advert[1], sender))
    return routers
