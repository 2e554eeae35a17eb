"""VRRP and VXLAN packets, the same from any lab host. Call these in the sender's namespace."""

import socket
import struct
import time
from ipaddress import IPv4Network

from lbforge.agent.network.links import VNI
from lbforge.agent.network.topology import tunnel_mac

VRRP = 112
VRRP_GROUP = "224.0.0.18"
packed = socket.inet_aton


def _checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return struct.pack("!H", 0xFFFF - total % 0xFFFF)


def unseats(source, destinations, router_id, addresses, is_held, rounds=20):
    """Whether the holder lets go while adverts that outrank it arrive."""
    head = struct.pack("!BBBBH", 0x31, router_id, 254, len(addresses), 20)
    tail = b"".join(map(packed, addresses))
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, VRRP) as sender:
        sender.bind((source, 0))
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 255)
        for _ in range(rounds):
            for destination in destinations:
                pseudo = packed(source) + packed(destination)
                pseudo += struct.pack("!HH", VRRP, 8 + len(tail))
                sender.sendto(head + _checksum(pseudo + head + tail) + tail, (destination, 0))
            time.sleep(0.05)
            if not is_held():
                return True
    return False


def tunnel(node, pod_cidr, pod, port, text, vni=VNI):
    """A datagram for the node's own address in the pod network, as if from `pod`."""
    pods = IPv4Network(pod_cidr)
    datagram = struct.pack("!HHHH", port, port, 8 + len(text), 0) + text.encode()
    head = struct.pack("!BBHIBB", 0x45, 0, 20 + len(datagram), 0, 64, socket.IPPROTO_UDP)
    ends = packed(pod) + pods[0].packed
    frame = bytes.fromhex(tunnel_mac(pods).replace(":", "") + "020000000001" + "0800")
    frame += head + _checksum(head + ends) + ends + datagram
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.sendto(struct.pack("!II", 0x08000000, vni << 8) + frame, (node, 8472))


def mailbox():
    receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.bind(("", 0))
    receiver.settimeout(10)
    return receiver
