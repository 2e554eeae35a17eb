"""What every service takes: more flags, mounts and variables."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import Field

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.fields import Value
from lbforge.config.parse.invalid import valid_items
from lbforge.config.parse.problems import Problems, quote
from lbforge.config.parse.section import Section

_BIND_OPTIONS = {"ro", "rw", "z", "Z", "nocopy"} | {
    prefix + mode for prefix in ("", "r") for mode in ("shared", "slave", "private")
}


@dataclass(frozen=True)
class Bind(Value):
    source: str
    target: str
    options: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        expected = "a bind such as /host/path:/container/path or /host/path:/container/path:ro"
        pattern = r"(/[^:\x00-\x1f]*):(/[^:\x00-\x1f]+)(?::([\w,]+))?"
        source, target, listed = values.matching(pattern, text, expected).groups()
        options = tuple(listed.split(",")) if listed else ()
        if not _BIND_OPTIONS.issuperset(options):
            known = ", ".join(sorted(_BIND_OPTIONS))
            raise ValueError(f"{quote(listed)} is not a list of bind options: {known}")
        return cls(source, target, options)

    def __str__(self) -> str:
        return ":".join(filter(None, [self.source, self.target, ",".join(self.options)]))


@dataclass(frozen=True)
class Variable(Value):
    name: str
    value: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        name, equals, value = text.lstrip().partition("=")
        if not (equals and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name)):
            raise ValueError("expected NAME=value")
        return cls(name, values.argument(value))

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


class Service(Section):
    extra_args: f.Flags = Field(default_factory=dict)
    """Flags to add or override, as `name: value`."""
    extra_args_array: f.RepeatedFlags = Field(default_factory=dict)
    """Flags to repeat, as `name: [value, value]`."""
    extra_binds: Annotated[tuple[Bind, ...], f.ByItem, f.OneOrMore] = ()
    """Mounts, as `/host/path:/container/path[:options]`."""
    extra_env: Annotated[tuple[Variable, ...], f.ByItem, f.OneOrMore] = ()
    """Environment variables, as `NAME=value`."""

    @property
    def flags(self) -> set[str]:
        return {*self.extra_args, *self.extra_args_array}

    def mounts(self, path: str) -> bool:
        """Whether `extra_binds` puts a part of the host at this path in the container."""
        return any(PurePosixPath(path).is_relative_to(bind.target) for bind in self.extra_binds)


def given_flags(at: Key, service: Service, problems: Problems) -> list[tuple[Key, str, str]]:
    """The key, name and value of each valid flag. A repeated one's values are joined by commas."""
    repeated = problems.entries((*at, "extra_args_array"), service.extra_args_array)
    return [
        *problems.entries((*at, "extra_args"), service.extra_args),
        *((key, flag, ",".join(texts)) for key, flag, texts in repeated),
    ]


def check_extras(at: Key, service: Service, problems: Problems) -> None:
    flags = given_flags(at, service, problems)
    problems.require_unique("the flag", [(key, flag) for key, flag, _ in flags])
    variables = valid_items((*at, "extra_env"), service.extra_env)
    problems.require_unique("the variable", [(key, each.name) for key, each in variables])
    binds = valid_items((*at, "extra_binds"), service.extra_binds)
    problems.require_unique("the mount point", [(key, b.target.rstrip("/")) for key, b in binds])
