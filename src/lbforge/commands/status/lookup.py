"""Looks a name up over UDP, as pods do: `python3 - NAME EXPECTED_IP SERVER...`.

It is piped into the agent's container, whose lbforge may be another, so it imports none of it.
For each SERVER, as ADDRESS:PORT, it prints a line with the server and `ok` or what went wrong.
"""

import errno
import os
import socket
import sys
import threading
import time

# Several tries, as a packet may be lost, or kube-proxy a second behind.
TRIES, TRY_SECONDS = 4, 0.3
_CODES = {2: "SERVFAIL", 3: "NXDOMAIN", 5: "REFUSED"}


def ask(name: str, expected: str, server: str) -> str:
    address, _, port = server.rpartition(":")
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    # Recursion desired, and one question: for the name's A record.
    query = os.urandom(2) + b"\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1"
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            sock.settimeout(TRY_SECONDS)
            sock.connect((address, int(port)))
            sock.send(query)
            reply = sock.recv(512)
    except TimeoutError:
        return "no answer"
    except OSError as error:
        return "no route" if error.errno == errno.ENETUNREACH else str(error.strerror).lower()
    if code := int.from_bytes(reply[3:4], "big") & 15:
        return f"the answer is {_CODES.get(code, f'error {code}')}"
    is_right = socket.inet_aton(expected) in reply[len(query) :]
    return "ok" if is_right else f"the answer is not {expected}"


def report(name: str, expected: str, server: str) -> None:
    for _ in range(TRIES):
        next_try = time.monotonic() + TRY_SECONDS
        if (outcome := ask(name, expected, server)) in ("ok", "no route"):
            break
        time.sleep(max(0, next_try - time.monotonic()))
    os.write(1, f"{server} {outcome}\n".encode())


if __name__ == "__main__":
    for each in sys.argv[3:]:
        threading.Thread(target=report, args=(*sys.argv[1:3], each)).start()
