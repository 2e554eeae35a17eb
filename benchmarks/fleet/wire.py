"""Just enough of an HTTP server, at a fraction of the processor time that http.server takes."""

import asyncio
import json
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

Answer = tuple[int, object]
"""A status, and bytes or what is to be sent as JSON."""


class Request(NamedTuple):
    method: str
    path: list[str]
    query: dict[str, str]
    body: bytes


Handler = Callable[[Request], Answer | None]
"""Returns None for a request that it does not know."""


@dataclass
class Record:
    """What the stand-in saw of one run."""

    visits: set[tuple[str, str]] = field(default_factory=set)
    """A host, and what was looked at on it."""
    changes: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)


async def converse(
    place: str,
    handler: Handler,
    record: Record,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    with suppress(asyncio.IncompleteReadError, OSError):
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
            headers = dict(line.lower().split(": ", 1) for line in lines if line)
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            method, target, _ = first.split()
            path, _, query = target.partition("?")
            request = Request(method, unquote(path).split("/")[1:], dict(parse_qsl(query)), body)
            try:
                answer = handler(request)
            except Exception:
                record.faults.append(traceback.format_exc())
                answer = None
            if answer is None:
                record.faults.append(f"{place} has no answer to {method} {target}")
            writer.write(_encoded(*answer or (501, {"message": "unknown to the stand-in"})))
    writer.close()


def _encoded(status: int, content: object) -> bytes:
    body = content if isinstance(content, bytes) else json.dumps(content).encode()
    return b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
