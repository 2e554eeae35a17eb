"""Reading and writing the files beside the cluster file."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError

from lbforge.errors import LbforgeError, RefusedError
from lbforge.state.gitignore import DRAFT_MARK, keep_out_of_git
from lbforge.state.migrations import FORMAT_VERSION, Document, migrated
from lbforge.state.model import State

_STATE = TypeAdapter(State)


def load_state(path: Path) -> State | None:
    """None only if there is no such file. Anything else that is wrong with it stops the run."""
    try:
        return parse_state(path.read_bytes(), path)
    except FileNotFoundError:
        if not path.is_symlink():
            return None
        raise _unreadable(path, "it is a link to a file that does not exist") from None
    except OSError as error:
        raise _unreadable(path, str(error.strerror)) from None


def parse_state(content: bytes, path: Path | str) -> State:
    """`path` is only for messages."""
    try:
        document = json.loads(content)
    except ValueError as error:
        raise _unreadable(path, f"it is not JSON: {error}") from None

    version = document.pop("format_version", None) if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _unreadable(path, "it has no format_version")
    if version > FORMAT_VERSION:
        raise RefusedError(
            f"{path} has format {version}; this lbforge reads up to {FORMAT_VERSION}",
            hint="use the newer lbforge that wrote it",
        )
    try:
        return _STATE.validate_python(migrated(document, version))
    except (AttributeError, KeyError, TypeError):
        raise _unreadable(path, f"it does not have the fields of format {version}") from None
    except ValidationError as error:
        # Without the offending values: they may be keys.
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise _unreadable(path, *faults) from None


def save_state(path: Path, state: State) -> State:
    state = replace(state, generation=state.generation + 1)
    write_private(path, state_text(state))
    return state


def state_text(state: State) -> str:
    return json.dumps(state_document(state), indent=2) + "\n"


def state_document(state: State) -> Document:
    return {"format_version": FORMAT_VERSION, **_STATE.dump_python(state, mode="json")}


def write_private(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Replace a file in one step, with mode 0600, so that a crash leaves the old or the new."""
    target = path.resolve()
    keep_out_of_git(target)
    try:
        # It begins and ends as the file does, so that the same ignore rules cover a leftover.
        prefix = target.name + DRAFT_MARK
        descriptor, scratch = tempfile.mkstemp(target.suffix, prefix, target.parent)
        try:
            with os.fdopen(descriptor, "wb") as stream:
                yield stream
                stream.flush()
                os.fsync(descriptor)
            Path(scratch).replace(target)
        finally:
            Path(scratch).unlink(missing_ok=True)
        if os.name == "posix":
            directory = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
    except OSError as error:
        raise LbforgeError(f"cannot write {path}: {error.strerror}") from None


def _unreadable(path: Path | str, *reasons: str) -> RefusedError:
    return RefusedError(
        f"the state file {path} cannot be read",
        details=reasons,
        hint="it holds the cluster's authorities: get it back with `lbforge state recover`",
    )
