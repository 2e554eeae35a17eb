"""What every service takes: more flags, mounts and variables."""

import posixpath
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


def plain_path(text: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath(f"/{text.lstrip('/')}"))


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

    @property
    def place(self) -> PurePosixPath:
        """The target, as Docker compares it with another."""
        return plain_path(self.target)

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
        values.require_filled_in(value)
        # The line break with which `>` and `|` end. Text of several lines, such as PEM, keeps it.
        is_one_line = "\n" not in value.rstrip("\r\n")
        return cls(name, values.argument(value.rstrip("\r\n") if is_one_line else value))

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


class Service(Section):
    extra_args: f.Flags = Field(default_factory=dict)
    """[Flags](flags.md) to add or override, as `name: value`."""
    extra_args_array: f.RepeatedFlags = Field(default_factory=dict)
    """Flags to repeat, as `name: [value, value]`."""
    extra_binds: Annotated[tuple[Bind, ...], f.ByItem, f.OneOrMore] = ()
    """Mounts, as `/host/path:/container/path[:options]`."""
    extra_env: Annotated[tuple[Variable, ...], f.ByItem, f.OneOrMore] = ()
    """Environment variables, as `NAME=value`."""

    @property
    def flags(self) -> set[str]:
        return {*self.extra_args, *self.extra_args_array}

    def values_of(self, flag: str) -> tuple[str, ...]:
        if flag in self.extra_args_array:
            return self.extra_args_array[flag]
        return (self.extra_args[flag],) if flag in self.extra_args else ()

    def value_of(self, flag: str, default: str = "") -> str:
        """For a flag that is no list, of which the last wins."""
        return (default, *self.values_of(flag))[-1]

    def with_flag(self, flag: str, *texts: str) -> Self:
        return self.model_copy(update={"extra_args_array": self.extra_args_array | {flag: texts}})

    def binds_beside(self, *ours: str) -> tuple[str, ...]:
        """Docker refuses two mounts at one place, so there the user's replaces lbforge's."""
        taken = {str(bind.place) for bind in self.extra_binds}
        kept = (bind for bind in ours if bind.split(":")[1] not in taken)
        return (*kept, *map(str, self.extra_binds))

    def mounts(self, path: str) -> bool:
        """Whether `extra_binds` puts a part of the host at this path in the container."""
        return any(PurePosixPath(path).is_relative_to(bind.place) for bind in self.extra_binds)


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
    problems.require_unique("the mount point", [(key, str(b.place)) for key, b in binds])
