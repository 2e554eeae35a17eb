"""Reading a text file."""

from pathlib import Path

from yaml.reader import Reader, ReaderError

from lbforge.errors import InputError

SAVE_AS_UTF8 = "save the file as UTF-8"


class _Decoder(Reader):
    """PyYAML's, which reads UTF-8, and UTF-16 after a byte order mark."""

    def check_printable(self, data: str) -> None:
        """A password may hold any character, and YAML is checked when it is parsed."""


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
    try:
        text: str = _Decoder(content).buffer
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        message = f"{name}:{line}: this is not {error.encoding.upper()} text"
        raise InputError(message, hint=SAVE_AS_UTF8) from None
    return text.removeprefix("\ufeff").removesuffix("\0")
