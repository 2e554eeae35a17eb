"""Reading a text file, however an editor saved it."""

import codecs
from pathlib import Path

from lbforge.errors import InputError

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return decode(content, str(path), max_bytes)


def check_size(size: int, name: str, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(f"{name} is larger than the limit of {max_bytes / 1_000_000:g} MB")


def decode(content: bytes, name: str, max_bytes: int) -> str:
    check_size(len(content), name, max_bytes)
    encoding = _encoding_of(content)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{name}:{line}: this is not {encoding.upper()} text", hint="save the file as UTF-8"
        ) from None


def _encoding_of(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # YAML starts with an ASCII character, so a zero byte gives away UTF-16 without a mark.
    return {0: "utf-16-be", 1: "utf-16-le"}.get(content.find(b"\0", 0, 2), "utf-8")
