"""Values that the cluster file only names: `{from_env: NAME}` and `{from_file: PATH}`."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from lbforge.config.model import ClusterConfig
from lbforge.config.parse.documents import Key, Mapping, Sequence
from lbforge.config.parse.fields import LocalPath, Unread, takes_reference
from lbforge.config.parse.inline import inline_in
from lbforge.config.parse.keys import section_in
from lbforge.config.parse.problems import Problems
from lbforge.config.parse.text import read_text
from lbforge.errors import InputError

FROM_ENV, FROM_FILE = "from_env", "from_file"
MAX_BYTES = 1_000_000

_FORMS = f"expected text, {{{FROM_ENV}: NAME}} or {{{FROM_FILE}: PATH}}"


@cache
def referable_keys(section: type[BaseModel]) -> frozenset[str]:
    fields = section.model_fields.items()
    return frozenset(field.alias or name for name, field in fields if takes_reference(field))


@cache
def models_in(section: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    return {
        field.alias or name: section_in(field.annotation) or inline_in(field.annotation)
        for name, field in section.model_fields.items()
    }


def references_in(
    data: object, section: type[BaseModel] = ClusterConfig, at: Key = ()
) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Each key whose value is a reference, and the mapping that holds it."""
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from references_in(item, section, (*at, index))
    elif isinstance(data, dict):
        for name, value in data.items():
            if name in referable_keys(section):
                if value and isinstance(value, dict):
                    yield (*at, name), data
            elif inner := models_in(section).get(name):
                yield from references_in(value, inner, (*at, name))


def resolve_references(
    data: dict[str, Any], directory: Path, problems: Problems, *, read: bool
) -> None:
    """Put each value in the place of its reference. Without `read`, check only the form."""
    # A pipe can be read only once, and an anchor may give one reference to every node.
    value_of = cache(_value_of)
    for key, _ in list(references_in(data)):
        holder, name = _own_copy(data, key[:-1]), str(key[-1])
        try:
            origin = _origin(holder[name], directory)
            holder[name] = value_of(origin) if read else Unread()
        except InputError as error:
            problems.error(key, error.message)
            holder[name] = Unread()
        if not read:
            problems.explain(key)


def _own_copy(data: Any, key: Key) -> dict[str, Any]:
    """The document itself keeps its references, for snapshots and for `config migrate`."""
    for part in key:
        if isinstance(data[part], Mapping | Sequence):
            data[part] = data[part].copy()
        data = data[part]
    holder: dict[str, Any] = data
    return holder


def _origin(reference: dict[str, Any], directory: Path) -> str | Path:
    """A variable's name, or a file."""
    (kind, text), *others = reference.items()
    if others or kind not in (FROM_ENV, FROM_FILE) or not isinstance(text, str) or not text.strip():
        raise InputError(_FORMS)
    if kind == FROM_FILE:
        try:
            return TypeAdapter(LocalPath).validate_python(text, context=directory)
        except ValidationError as failure:
            raise InputError(f"{FROM_FILE}: {failure.errors()[0]['ctx']['error']}") from None
    if not re.fullmatch(r"[A-Za-z_]\w*", text.strip(), re.ASCII):
        raise InputError(f"{FROM_ENV} takes the name of a variable, with no $ and not its value")
    return text.strip()


def _value_of(origin: str | Path) -> str:
    if isinstance(origin, Path):
        what, text = str(origin), read_text(origin, MAX_BYTES).removeprefix("\ufeff")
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
