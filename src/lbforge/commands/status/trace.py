"""Whether the pod network leads to other hosts: `python3 - ADDRESS...`, one in each pod range.

It is piped into the agent's container, like `lookup`. A packet with a TTL of 1 expires on the host
that has the range, which says so. That needs no pod there, and no port that its firewall opens.
For each ADDRESS, it prints a line with the address and `ok` or `no answer`.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress

# The kernel sends one host a burst of six ICMP errors, and then one a second.
TRIES, TRY_SECONDS, POLL_SECONDS = 5, 0.5, 0.02
TRACEROUTE_PORT, IP_RECVERR = 33434, 11
# ICMP's type and code: the TTL has run out; or a host without pods has no route for their range.
_ARRIVED = (bytes([11, 0]), bytes([3, 0]))


def arrives(address: str) -> bool:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
        sock.setsockopt(socket.IPPROTO_IP, IP_RECVERR, 1)
        sock.setblocking(False)
        for _ in range(TRIES):
            next_try = time.monotonic() + TRY_SECONDS
            with suppress(OSError):
                sock.sendto(b"", (address, TRACEROUTE_PORT))
            while time.monotonic() < next_try:
                time.sleep(POLL_SECONDS)
                with suppress(OSError):
                    errors = sock.recvmsg(0, 512, socket.MSG_ERRQUEUE)[1]
                    if any(error[5:7] in _ARRIVED for _, _, error in errors):  # sock_extended_err
                        return True
    return False


def report(address: str) -> None:
    os.write(1, f"{address} {'ok' if arrives(address) else 'no answer'}\n".encode())


if __name__ == "__main__":
    for each in sys.argv[1:]:
        threading.Thread(target=report, args=(each,)).start()
