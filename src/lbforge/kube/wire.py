"""Requests and responses as they travel."""

import http.client
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from lbforge import __version__
from lbforge.kube.connections import Connection


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, object]
    body: object = None
    content_type: str = "application/json"
    repeatable: bool = True
    streams: bool = False
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    def send(self, connection: Connection, timeout: float) -> http.client.HTTPResponse:
        query = {k: str(v).lower() if isinstance(v, bool) else v for k, v in self.query.items()}
        target = f"{self.path}?{urlencode(query)}" if query else self.path
        headers = {"Accept": "application/json", "User-Agent": f"lbforge/{__version__}"}
        headers |= self.headers
        payload = None
        if self.body is not None:
            headers["Content-Type"] = self.content_type
            payload = _encode(self.body)
        connection.sock.settimeout(timeout)
        connection.request(self.method, target, payload, headers)
        return connection.getresponse()


def _encode(body: object) -> bytes:
    """JSON that means the same as YAML, which is how the server reads an apply patch.

    YAML has no surrogate pairs, and refuses or folds some characters that JSON may leave bare.
    """
    text = json.dumps(body, ensure_ascii=False)
    return re.sub(
        r"[^\x00-\x7e\U00010000-\U0010ffff]", lambda c: f"\\u{ord(c[0]):04x}", text
    ).encode()


def stream_lines(response: http.client.HTTPResponse) -> Iterator[bytes]:
    """Unlike iterating over the response, this fails if the stream is cut short."""
    pending = b""
    while chunk := response.read1():
        *lines, pending = (pending + chunk).split(b"\n")
        yield from lines


def parse_object(content: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(content)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
