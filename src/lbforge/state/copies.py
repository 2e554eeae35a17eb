"""The state as it is kept on the control-plane hosts."""

import gzip
import zlib
from collections.abc import Iterable
from dataclasses import replace

from lbforge.errors import RefusedError
from lbforge.state.model import State
from lbforge.state.store import parse_state, state_text

COPY_NAME = "state.json.gz"


def pack_state(state: State) -> bytes:
    return gzip.compress(state_text(state).encode(), mtime=0)


def unpack_state(copy: bytes, where: str) -> State | None:
    """None for one that is empty or was cut short. One that is whole but unreadable is refused."""
    try:
        text = gzip.decompress(copy)
    except (OSError, EOFError, zlib.error):
        return None
    return parse_state(text, where) if text else None


def newest(states: Iterable[State | None]) -> State | None:
    return max(filter(None, states), key=lambda state: state.generation, default=None)


def is_behind(local: State, copy: State) -> bool:
    """Also if both have been written as often, but by different runs."""
    # Each user may have the file under a name of their own, which is no write.
    copy = replace(
        copy, file_name=local.file_name, folder=local.folder, cluster_name=local.cluster_name
    )
    return local.generation <= copy.generation and local != copy


def stale_state(path: object, local: State, copy: State) -> RefusedError:
    return RefusedError(
        f"{path} is out of date: it is of generation {local.generation}, "
        f"and the hosts hold another of generation {copy.generation}",
        hint="fetch that one with `lbforge state recover`, or pass --recover-state",
    )
