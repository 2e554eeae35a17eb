"""The Kubernetes objects in `addons` and `addons_include`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from lbforge.config.model import ClusterConfig
from lbforge.config.parse.documents import NULLS, Key, is_unquoted, read_documents
from lbforge.config.parse.problems import Problems, Source
from lbforge.config.parse.text import decode, read_text
from lbforge.errors import InputError

MAX_BYTES = 20_000_000
MAX_VALUES = 1_000_000
DOWNLOAD_SECONDS = 60

Object = dict[str, Any]

# Unquoted values get the types that kubectl gives them. Dates and 12:30 stay text.
_BOOLEANS = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,30}")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,30}|0b[01]{1,64})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,30}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


def read_addons(config: ClusterConfig, *, fetch_urls: bool = True) -> list[Object]:
    """Every object, in the file's order. Raises InputError with the problems of all sources."""
    objects: list[Object] = []
    details: list[str] = []
    try:
        # The text of a block scalar starts on the line after its key.
        first_line = config.source.line(("addons",)) + ("\n" in config.addons)
        objects += _parse(config.addons, config.source.name, first_line)
    except InputError as error:
        details += _lines(error)
    for index, location in enumerate(config.addons_include):
        try:
            objects += _included(location, fetch_urls)
        except InputError as error:
            where = f"{config.source.locate(('addons_include', index))}: addons_include[{index}]"
            details += [f"{where}: {line}" for line in _lines(error)]
    if details:
        raise InputError("the add-ons cannot be read", details=details)
    return objects


def _lines(error: InputError) -> tuple[str, ...]:
    return error.details or ("; ".join(filter(None, [error.message, error.hint])),)


def _included(location: str, fetch_urls: bool) -> list[Object]:
    if "://" not in location:
        return _parse(read_text(Path(location), MAX_BYTES), location, 1)
    if not fetch_urls:
        return []
    from lbforge.config.parse.download import (  # requests is slow to import
        download,
        without_secrets,
    )

    name = without_secrets(location)
    return _parse(decode(download(location, MAX_BYTES, DOWNLOAD_SECONDS), name, MAX_BYTES), name, 1)


def _parse(text: str, name: str, first_line: int) -> list[Object]:
    documents = read_documents(
        text, name, scalar=typed_scalar, max_values=MAX_VALUES, first_line=first_line
    )
    problems = Problems(Source(name))
    objects = []
    for document in documents:
        problems.report_repeated_keys(document)
        for key, item in _flatten(document.value, ()):
            if lacking := _lacking(item):
                line = Source(name, document.value).line(key) or document.line
                problems.error_on_line(line, key, f"not a Kubernetes object: it needs {lacking}")
            else:
                objects.append(_plain(item))
    problems.raise_any()
    return objects


def typed_scalar(event: yaml.ScalarEvent) -> object:
    text = event.value
    if not is_unquoted(event):
        return text
    if text in NULLS:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    digits = text if text.startswith("_") else text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if _FLOAT.fullmatch(digits) else text


def _flatten(value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    is_list = isinstance(value, dict) and str(value.get("kind")).endswith("List")
    if is_list and "items" in value and isinstance(value["items"], list | None):
        for index, item in enumerate(value["items"] or ()):
            yield from _flatten(item, (*key, "items", index))
    else:
        yield key, value


def _lacking(item: Any) -> str:
    top = item if isinstance(item, dict) else {}
    metadata = top.get("metadata")
    required = {
        "apiVersion": top.get("apiVersion"),
        "kind": top.get("kind"),
        "metadata.name": metadata.get("name") if isinstance(metadata, dict) else None,
    }
    return ", ".join(key for key, text in required.items() if not (text and isinstance(text, str)))


def _plain(value: Any) -> Any:
    """A copy in which aliases share nothing, so that a change to one object stays there."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
