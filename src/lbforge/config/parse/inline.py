"""Kubernetes' configuration objects, as they stand inline in a cluster file."""

import re
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from lbforge.config.parse import fields as f
from lbforge.config.parse.problems import closest, quote

_OFF = ("", "0", "false", "no", "off")


class Inline(BaseModel):
    """Its keys are read in any case: Go's YAML library, and so RKE, writes `apiversion`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _respelled(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {str(field.alias).lower(): str(field.alias) for field in cls.model_fields.values()}
        given = data | embedded if isinstance(embedded := data.get("typemeta"), dict) else data
        kept: dict[str, object] = {}
        for name, value in given.items():
            is_bookkeeping = "kind" in known and name in ("metadata", "objectmeta", "typemeta")
            if value in (None, "", []) or is_bookkeeping:
                continue
            if name.lower() not in known:
                guess = closest(name, known.values())
                choices = f"did you mean {guess}?" if guess else f"use {', '.join(known.values())}"
                # `name:value` with no space is one key, and the value may be a secret.
                raise ValueError(f"unknown key {quote(re.split('[:= ]', name)[0])}; {choices}")
            if kept.setdefault(known[name.lower()], value) != value:
                raise ValueError(f"{known[name.lower()]} is set twice")
        return kept

    def document(self) -> dict[str, Any]:
        """As Kubernetes reads it."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def inline_in(annotation: Any) -> type[Inline] | None:
    if isinstance(annotation, type) and issubclass(annotation, Inline):
        return annotation
    return next(filter(None, map(inline_in, get_args(annotation))), None)


def _is_off(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in _OFF


def _is_blank(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_blank, value.values()))
    return not value or _is_off(value)


def _go_duration(text: str) -> str:
    if not re.fullmatch(r"(\d{1,9}(\.\d+)?(ns|us|ms|s|m|h))+|0", text, re.ASCII):
        raise ValueError(f"{quote(text)} is not a time with its unit, such as 5s or 2m")
    return text


# `rke config` writes 0 or false for what is not set, and an object as its empty fields.
OffIsUnset = f.UnsetIf(_is_off)
BlankIsUnset = f.UnsetIf(_is_blank)
Duration = Annotated[str, AfterValidator(_go_duration)]
Texts = Annotated[tuple[str, ...], f.OneOrMore]
