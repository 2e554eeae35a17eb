"""The files that the agent shares with the other processes of its host."""

import os
from pathlib import Path

from lbforge.errors import LbforgeError


def read_file(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise LbforgeError(f"cannot read {path}: {error.strerror}") from None


def replace_file(path: Path, text: str, mode: int = 0o644) -> None:
    """Whole or not at all, even through a power cut."""
    draft = path.with_suffix(".draft")  # Not a suffix that containerd loads.
    try:
        with draft.open("w") as file:
            draft.chmod(mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise LbforgeError(f"cannot write {path}: {error.strerror}") from None
