"""The size at which a member raises the NOSPACE alarm."""

import sys
from collections.abc import Iterable

FLAG = "quota-backend-bytes"
DEFAULT = 2 << 30


def quota_of(command: Iterable[str], environment: Iterable[str]) -> int:
    """In bytes. To etcd, 0 means the default, and less means no limit."""
    settings = dict(word.partition("=")[::2] for word in (*environment, *command))
    text = settings.get(f"--{FLAG}") or settings.get("ETCD_QUOTA_BACKEND_BYTES") or "0"
    try:
        stated = int(text, 0)
    except ValueError:  # etcd does not start with it, and says why.
        return DEFAULT
    return sys.maxsize if stated < 0 else stated or DEFAULT
