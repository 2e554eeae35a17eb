"""Carries connections from a port on the real machine's loopback to the same port in the lab.

Runs as a script in the workstation's network namespace. Its standard input is a listening socket,
which stays in the namespace that it was made in.
"""

import os
import socket
import threading
from contextlib import suppress

CHUNK = 1 << 16


def pump(source: socket.socket, sink: socket.socket) -> None:
    """Copy one direction to its end, within the kernel."""
    reader, writer = os.pipe()
    try:
        while pending := os.splice(source.fileno(), writer, CHUNK):
            while pending:
                pending -= os.splice(reader, sink.fileno(), pending)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, sink):  # wakes the other direction
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
    finally:
        os.close(reader)
        os.close(writer)


def carry(client: socket.socket, target: tuple[str, int]) -> None:
    with client, suppress(OSError), socket.create_connection(target) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=pump, args=(server, client))
        replies.start()
        pump(client, server)
        replies.join()


def serve(listener: socket.socket) -> None:
    while True:
        with suppress(ConnectionError):
            client, _ = listener.accept()
            threading.Thread(target=carry, args=(client, listener.getsockname())).start()


if __name__ == "__main__":
    serve(socket.socket(fileno=0))
