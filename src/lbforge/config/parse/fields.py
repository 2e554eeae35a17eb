"""The field types that several blocks share."""

import re
from collections.abc import Callable, Sized
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    ValidationInfo,
    WrapValidator,
)
from pydantic_core import CoreSchema, core_schema

from lbforge.config.parse import flag_values, values
from lbforge.config.parse.context import Context, Validator
from lbforge.config.parse.problems import closest, quote
from lbforge.config.parse.section import REFERABLE, UnsetIf

_T = TypeVar("_T")


class Value:
    """What the file gives as text and the model holds parsed. `str` gives the text back."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError with the message for the user."""
        raise NotImplementedError

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        return _from_text(cls, cls.parse)


def _from_text(kind: type[_T], parse: Callable[[str], _T]) -> CoreSchema:
    return core_schema.no_info_wrap_validator_function(
        lambda value, as_text: value if isinstance(value, kind) else parse(as_text(value)),
        core_schema.str_schema(),
        serialization=core_schema.to_string_ser_schema(when_used="always"),
    )


def plain_word(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()


def one_of(*choices: str) -> BeforeValidator:
    """Accept a choice in any case, with or without `-` and `_`."""
    spellings = {plain_word(choice): choice for choice in choices}

    def choose(value: object) -> str:
        if isinstance(value, str) and plain_word(value) in spellings:
            return spellings[plain_word(value)]
        expected = f"one of {', '.join(choices)}"
        if not isinstance(value, str):
            raise ValueError(f"expected {expected}")
        guess = closest(value, choices)
        hint = f"; did you mean {guess}?" if guess else ""
        raise ValueError(f"{quote(value)} is not {expected}{hint}")

    return BeforeValidator(choose)


def words(value: Any) -> Any:
    """Read `worker` and `etcd, worker` as lists."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _not_empty(items: Sized) -> Sized:
    if not items:
        raise ValueError("needs at least one value")
    return items


def _by_item(value: Any, validate: Validator, info: ValidationInfo) -> Any:
    if isinstance(info.context, Context) and isinstance(value, list):
        return info.context.validate_items(value, validate)
    return validate(value)


def by_entry(what: str) -> WrapValidator:
    def validate_entries(value: Any, validate: Validator, info: ValidationInfo) -> Any:
        if isinstance(info.context, Context) and isinstance(value, dict):
            return info.context.validate_entries(value, validate, what)
        return validate(value)

    return WrapValidator(validate_entries)


def local_path(value: object, info: ValidationInfo) -> Path:
    return values.local_path(value, info.context.directory if info.context else Path())


def _is_blank(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_blank, value.values()))
    return not value or values.is_off(value)


# `rke config` writes 0 or false for what is not set, and an object as its empty fields.
ZeroIsUnset = UnsetIf(lambda value: value == "0")
OffIsUnset = UnsetIf(values.is_off)
BlankIsUnset = UnsetIf(_is_blank)

# For a list of single values that checks read, which then go on beside an invalid item.
ByItem = WrapValidator(_by_item)
NotEmpty = AfterValidator(_not_empty)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
# `key:` with nothing after it is an empty label, or a flag with an empty value.
_MaybeEmpty = BeforeValidator(lambda value: "" if value is None else value)

Argument = Annotated[str, AfterValidator(values.argument), _MaybeEmpty]
CustomCa = Annotated[str, AfterValidator(values.authorities), REFERABLE]
DnsName = Annotated[str, AfterValidator(values.dns_name)]
GoDuration = Annotated[str, AfterValidator(values.go_duration)]
Host = Annotated[str, AfterValidator(values.host)]
Ipv4 = Annotated[
    IPv4Address, GetPydanticSchema(lambda *_: _from_text(IPv4Address, values.ipv4_address))
]
LabelKey = Annotated[str, AfterValidator(values.label_key)]
LabelValue = Annotated[str, AfterValidator(values.label_value), _MaybeEmpty]
LocalPath = Annotated[Path, BeforeValidator(local_path)]
Namespace = Annotated[str, AfterValidator(values.namespace)]
NamespacedName = Annotated[str, AfterValidator(values.namespaced_name)]
Port = Annotated[int, Field(ge=1, le=65535)]
ReferableText = Annotated[str, REFERABLE]
TaintEffect = Annotated[
    Literal["NoSchedule", "PreferNoSchedule", "NoExecute"],
    one_of("NoSchedule", "PreferNoSchedule", "NoExecute"),
]
Texts = Annotated[tuple[str, ...], OneOrMore]
Url = Annotated[str, AfterValidator(values.url), REFERABLE]

_FlagName = Annotated[str, AfterValidator(flag_values.name)]
Flags = Annotated[
    dict[_FlagName, Argument],
    AfterValidator(lambda flags: {n: flag_values.value(n, text) for n, text in flags.items()}),
    by_entry("the flag"),
]
RepeatedFlags = Annotated[
    dict[_FlagName, Annotated[tuple[Argument, ...], OneOrMore]],
    AfterValidator(
        lambda flags: {n: tuple(flag_values.value(n, t) for t in flags[n]) for n in flags}
    ),
    by_entry("the flag"),
]
TraefikFlags = Annotated[
    dict[
        Annotated[str, AfterValidator(flag_values.traefik_name)],
        Annotated[Argument, AfterValidator(flag_values.traefik_value)],
    ],
    by_entry("the flag"),
]
Labels = Annotated[dict[LabelKey, LabelValue], by_entry("the label")]
