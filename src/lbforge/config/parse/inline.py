"""Kubernetes' configuration objects, as they stand inline in a cluster file."""

import re
from typing import Any, ClassVar

from pydantic import ConfigDict, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from lbforge.config.parse.context import Context, Validator
from lbforge.config.parse.invalid import InvalidValueError
from lbforge.config.parse.problems import closest, quote
from lbforge.config.parse.section import Block


class Inline(Block):
    """Its keys are read in any case: Go's YAML library, and so RKE, writes `apiversion`."""

    model_config = ConfigDict(alias_generator=to_camel)
    filters: ClassVar[tuple[str, ...]] = ()
    """Keys that narrow what the object applies to."""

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
            if value == "" and known.get(name.lower()) in cls.filters:
                raise ValueError(
                    f"{name} is blank, and without it the rule matches everything; "
                    "remove the key, or write [''] for the empty name"
                )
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

    @model_validator(mode="wrap")
    @classmethod
    def _all_or_nothing(cls, data: Any, validate: Validator, info: ValidationInfo) -> Any:
        """Checks read an object as a whole, so one error in it makes all of it invalid."""
        if not isinstance(info.context, Context):
            return validate(data)
        errors = info.context.problems.count
        block = validate(data)
        if info.context.problems.count > errors:
            raise InvalidValueError
        return block

    def document(self) -> dict[str, Any]:
        """As Kubernetes reads it."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)
