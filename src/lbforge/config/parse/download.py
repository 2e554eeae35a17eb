"""Fetching a manifest, within a deadline and a size."""

import time
from urllib.parse import urlsplit

import requests
import urllib3

from lbforge.config.parse.text import check_size
from lbforge.errors import InputError

_CHUNK = 64 * 1024


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def download(url: str, max_bytes: int, seconds: float) -> bytes:
    name, deadline, content = without_secrets(url), time.monotonic() + seconds, bytearray()
    try:
        with requests.get(url, stream=True, timeout=seconds / 2) as response:
            if response.status_code != 200:
                raise InputError(f"{name} answered HTTP {response.status_code}")
            if url.lower().startswith("https:") and not response.url.startswith("https:"):
                raise InputError(f"{name} redirects to plain HTTP")
            # read1 returns what has arrived, so a trickle cannot outlast the deadline.
            while chunk := response.raw.read1(_CHUNK, decode_content=True):
                content += chunk
                check_size(len(content), name, max_bytes)
                if time.monotonic() > deadline:
                    raise InputError(f"{name} did not arrive within {seconds:g} s")
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise InputError(f"cannot fetch {name}: {_cause(error)}") from None
    return bytes(content)


def _cause(error: BaseException) -> str:
    # The outer messages repeat the URL, which may hold a token.
    while inner := error.__cause__ or error.__context__:
        error = inner
    from_system = isinstance(error, OSError) and not isinstance(error, requests.RequestException)
    return str(error) if from_system else type(error).__name__
