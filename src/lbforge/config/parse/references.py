"""Values that the cluster file only names: `{from_env: NAME}` and `{from_file: PATH}`."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.text import read_text
from lbforge.errors import InputError

FROM_ENV, FROM_FILE = "from_env", "from_file"
MAX_BYTES = 1_000_000
# Stands for a value whose variable or file was not read.
UNREAD = "(unread)"

_FORMS = f"expected text, {{{FROM_ENV}: NAME}} or {{{FROM_FILE}: PATH}}"


class References:
    def __init__(self, directory: Path, *, read: bool) -> None:
        self._directory = directory
        self._read = read
        # A pipe can be read only once, and an anchor may give one reference to every node.
        self._value_of = cache(_value_of)
        self.written: dict[Key, dict[str, Any]] = {}

    def resolve(self, key: Key, reference: dict[str, Any]) -> str | None:
        """The value, or None if only the form is to be checked. Raises InputError."""
        self.written[key] = reference
        origin = _origin(reference, self._directory)
        return self._value_of(origin) if self._read else None


def _origin(reference: dict[str, Any], directory: Path) -> str | Path:
    """A variable's name, or a file."""
    (kind, text), *others = reference.items()
    if others or kind not in (FROM_ENV, FROM_FILE) or not isinstance(text, str) or not text.strip():
        raise InputError(_FORMS)
    if kind == FROM_FILE:
        try:
            return values.local_path(text, directory)
        except ValueError as error:
            raise InputError(f"{FROM_FILE}: {error}") from None
    if not re.fullmatch(r"[A-Za-z_]\w*", text.strip(), re.ASCII):
        raise InputError(f"{FROM_ENV} takes the name of a variable, with no $ and not its value")
    return text.strip()


def _value_of(origin: str | Path) -> str:
    if isinstance(origin, Path):
        what, text = str(origin), read_text(origin, MAX_BYTES)
    elif origin in os.environ:
        what, text = f"the environment variable {origin}", os.environ[origin]
    else:
        raise InputError(f"the environment variable {origin} is not set")
    # Pipelines give an empty value for a secret that a job may not have.
    if not text.strip():
        raise InputError(f"{what} is empty")
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"{what} is not UTF-8 text")
    # Editors add a last line break and shells drop it. PEM needs one, and a password must lack it.
    text = text.replace("\r\n", "\n").strip("\n")
    return f"{text}\n" if "\n" in text else text
