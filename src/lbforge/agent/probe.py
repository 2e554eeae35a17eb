"""The preflight port check: every host listens and dials the others at the same time."""

import json
import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from lbforge.errors import InputError

LINGER = 120
ATTEMPT_TIMEOUT = 1.0
RETRY_INTERVAL = 0.1
IP_PKTINFO = 8

_TYPES = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
# Closing with a reset leaves no TIME_WAIT behind to keep the real service off the port.
_RESET_ON_CLOSE = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Target(NamedTuple):
    address: str
    port: int
    protocol: str


def probe(request: str) -> None:
    listen, dial, patience = _parse(request)
    for target in listen:
        with suppress(OSError):  # Whatever holds the port answers in our place.
            _start(_accept if target.protocol == "tcp" else _echo, _listen(target))
    deadline = time.monotonic() + patience
    reasons: dict[Target, str] = {}
    for thread in [_start(_dial, target, deadline, reasons) for target in dial]:
        thread.join()
    blocked = [{**t._asdict(), "reason": reasons[t]} for t in dial if t in reasons]
    print(json.dumps({"blocked": blocked}), flush=True)
    time.sleep(LINGER)  # Slower hosts are still dialling us.


def _parse(request: str) -> tuple[list[Target], list[Target], float]:
    try:
        raw = json.loads(request)
        listen = [_target("", entry) for entry in raw["listen"]]
        dial = [_target(entry["address"], entry) for entry in raw["dial"]]
        return listen, dial, float(raw["patience"])
    except KeyError as error:
        raise InputError(f"the probe request lacks the key {error}") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"the probe request is invalid: {error}") from error


def _target(address: str, entry: dict[str, Any]) -> Target:
    target = Target(str(address), int(entry["port"]), entry["protocol"])
    if target.protocol not in _TYPES or not 0 < target.port < 65536:
        raise ValueError(f"{target.port}/{target.protocol} is not a TCP or UDP port")
    return target


def _start(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _listen(target: Target) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    if target.protocol == "tcp":
        listener = socket.create_server(
            ("", target.port), family=family, backlog=1024, dualstack_ipv6=both
        )
        listener.setsockopt(*_RESET_ON_CLOSE)  # Accepted connections inherit it.
        return listener
    listener = socket.socket(family, socket.SOCK_DGRAM)
    if both:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    else:
        listener.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)
    listener.bind(("", target.port))
    return listener


def _accept(listener: socket.socket) -> None:
    while True:
        with suppress(OSError), listener.accept()[0] as connection:
            connection.settimeout(ATTEMPT_TIMEOUT)
            connection.recv(1)  # The dialler hangs up first, so our reset cannot fail its connect.


def _echo(listener: socket.socket) -> None:
    while True:
        with suppress(OSError):
            # Handing the packet info back makes the reply come from the address that was dialled.
            data, packet_info, _, sender = listener.recvmsg(512, 128)
            listener.sendmsg([data], packet_info, 0, sender)


def _dial(target: Target, deadline: float, reasons: dict[Target, str]) -> None:
    while (reason := _failure(target)) is not None:
        if time.monotonic() >= deadline:
            reasons[target] = reason
            return
        time.sleep(RETRY_INTERVAL)


def _failure(target: Target) -> str | None:
    try:
        family, kind, _, _, address = socket.getaddrinfo(
            target.address, target.port, type=_TYPES[target.protocol]
        )[0]
        with socket.socket(family, kind) as sock:
            sock.settimeout(ATTEMPT_TIMEOUT)
            sock.setsockopt(*_RESET_ON_CLOSE)
            sock.connect(address)
            if target.protocol == "udp":
                token = b"lbforge probe " + os.urandom(8)
                sock.send(token)
                if sock.recv(512) != token:
                    return "something else answered"
    except TimeoutError:
        return "no answer"
    except (OSError, UnicodeError) as error:
        return str(getattr(error, "strerror", None) or error).lower()
    return None
