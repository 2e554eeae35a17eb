"""Giving an SSH channel a real socket, which `ssl` and urllib3 insist on."""

import socket
import threading
from contextlib import suppress

from paramiko import Channel, SSHException

CHUNK = 256 * 1024


def as_socket(channel: Channel) -> socket.socket:
    ours, theirs = socket.socketpair()
    channel.settimeout(None)

    def upstream() -> None:
        with suppress(OSError, EOFError, SSHException):
            while data := ours.recv(CHUNK):
                channel.sendall(data)
        with suppress(OSError, EOFError, SSHException):
            channel.close()

    def downstream() -> None:
        with suppress(OSError):
            while data := channel.recv(CHUNK):
                ours.sendall(data)
        with suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)
        sender.join()
        ours.close()

    sender = threading.Thread(target=upstream, daemon=True)
    sender.start()
    threading.Thread(target=downstream, daemon=True).start()
    return theirs
