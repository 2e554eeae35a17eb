"""Many HTTP requests in one round trip, on a connection that costs a process to open."""

import io
import socket
from collections.abc import Iterator, Sequence
from http.client import HTTPResponse
from types import SimpleNamespace
from typing import cast


class _Shared(io.BufferedReader):
    def close(self) -> None:
        """A response closes its stream when it ends, where the next one begins."""


def get_all(connection: socket.socket, paths: Sequence[str]) -> Iterator[tuple[int, bytes]]:
    """Status and content, in order. Ends early if the server announces that it will hang up."""
    connection.sendall("".join(f"GET {p} HTTP/1.1\r\nHost: docker\r\n\r\n" for p in paths).encode())
    with connection.makefile("rb", buffering=0) as raw:
        stream = _Shared(raw)
        source = cast(socket.socket, SimpleNamespace(makefile=lambda _: stream))
        for _ in paths:
            with HTTPResponse(source) as response:
                response.begin()
                yield response.status, response.read()
                if response.will_close:
                    return
