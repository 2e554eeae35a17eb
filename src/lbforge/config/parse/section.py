"""The base classes of the model. Validating one reads a mapping of the cluster file."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from types import UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from lbforge.config.parse import other_keys, values
from lbforge.config.parse.context import Context, Validator
from lbforge.config.parse.documents import Key, Quoted
from lbforge.config.parse.invalid import INVALID, unless_invalid
from lbforge.config.parse.problems import Fault, Problems
from lbforge.config.parse.references import FROM_ENV, FROM_FILE, UNREAD
from lbforge.errors import InputError

# In `Annotated`: this text may come from a variable or a file, as every SecretStr may.
REFERABLE = object()
# In `Annotated`: a blank goes to the validator, as the default would send secrets somewhere else.
BLANK_IS_A_VALUE = object()
_VARIABLE = re.compile(r"\$\{[A-Za-z_]\w*\}|\$[A-Z][A-Z0-9_]*", re.ASCII)


@dataclass(frozen=True)
class UnsetIf:
    """In a field's `Annotated`: such a value stands for the default."""

    applies: Callable[[object], bool]


class Block(BaseModel):
    """With a `Context`, a field's errors go to its problems and the field becomes INVALID."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    def check(self) -> None:
        """Raise ValueError if the block's keys do not go together."""

    @model_validator(mode="after")
    def _checked(self) -> Self:
        with unless_invalid():
            self.check()
        return self

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_field(cls, value: Any, validate: Validator, info: ValidationInfo) -> Any:
        context = info.context
        if not isinstance(context, Context):
            return validate(value)
        if value is INVALID:
            return value
        field = _fields(cls)[str(info.field_name)]
        if field.takes_reference and value and isinstance(value, dict):
            validate = partial(_read_reference, field, context, validate)
        elif field.model and field.is_list and isinstance(value, list):
            validate = partial(context.validate_items, validate=validate)
        return context.validate_field(field.key, value, validate)


class Section(Block):
    """A mapping of lbforge's own keys. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(validate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, data: Any, info: ValidationInfo) -> Any:
        context = info.context
        if not (isinstance(context, Context) and isinstance(data, dict)):
            return data
        fields, problems = _fields_by_key(cls), context.problems
        settings: dict[str, Any] = {}
        for name, value in data.items():
            key = (*context.key, name)
            if name not in fields:
                meant = other_keys.report(key, value, fields, context)
                if meant and meant in fields and meant not in data:
                    settings[meant] = INVALID
            elif fields[name].is_unset(value):
                problems.blanks.append(key)
            elif not isinstance(value, str):
                settings[name] = value
            elif refusal := other_keys.refusal(key, value):
                problems.error(key, refusal)
                settings[name] = INVALID
            else:
                settings[name] = fields[name].trimmed(value)
                if "$" in value[:2] or "{" in value[:2]:
                    settings[name] = _filled_in(settings[name], key, fields[name], problems)
        for name, field in fields.items():
            if field.is_required and name not in settings:
                problems.error((*context.key, name), "is required")
                settings[name] = INVALID
        return settings


class _Field:
    """What reading a file needs to know of a model's field."""

    def __init__(self, name: str, info: FieldInfo) -> None:
        parts = [*info.metadata, *_alternatives(info.annotation)]
        self.key = info.alias or name
        self.model = _model_in(info.annotation)
        self.is_required = info.is_required()
        self.is_list = any(get_origin(part) is tuple for part in parts)
        self.is_secret = any(_is_subclass(part, SecretStr) for part in parts)
        self.takes_reference = self.is_secret or REFERABLE in parts
        self._takes_blank = BLANK_IS_A_VALUE in parts
        self._unset_if = [part.applies for part in parts if isinstance(part, UnsetIf)]

    def is_unset(self, value: object) -> bool:
        if self._takes_blank:
            return False
        is_blank = not (value.strip() if isinstance(value, str) else value)
        return is_blank or any(applies(value) for applies in self._unset_if)

    def trimmed(self, text: str) -> str:
        """Inline manifests and keys keep their layout, and a quoted password its spaces."""
        if "\n" in text.strip():
            return text
        return text.strip("\r\n") if self.is_secret and isinstance(text, Quoted) else text.strip()


def _filled_in(text: str, key: Key, field: _Field, problems: Problems) -> Any:
    if field.takes_reference and _VARIABLE.fullmatch(text):
        advice = f"write {{{FROM_ENV}: NAME}} to read one, or use {FROM_FILE} for this very text"
        problems.error(key, f"lbforge expands no variables; {advice}", Fault.VARIABLE)
        return INVALID
    try:
        values.require_filled_in(text)
    except ValueError as error:
        problems.error(key, str(error))
        return INVALID
    return text


def _read_reference(
    field: _Field, context: Context, validate: Validator, reference: dict[str, Any]
) -> Any:
    try:
        text = context.references.resolve(context.key, reference)
    except InputError as error:
        context.problems.error(context.key, error.message)
        return INVALID
    if text is None:
        return SecretStr(UNREAD) if field.is_secret else UNREAD
    return validate(text)


@cache
def _fields(model: type[BaseModel]) -> Mapping[str, _Field]:
    return {name: _Field(name, info) for name, info in model.model_fields.items()}


@cache
def _fields_by_key(model: type[BaseModel]) -> Mapping[str, _Field]:
    return {field.key: field for field in _fields(model).values()}


def _alternatives(annotation: Any) -> Iterator[Any]:
    """A type with its alternatives and annotations, but not the items of a list or a mapping."""
    yield annotation
    if get_origin(annotation) in (Annotated, Union, UnionType):
        for inner in get_args(annotation):
            yield from _alternatives(inner)


def _is_subclass(annotation: Any, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def _model_in(annotation: Any) -> Any:
    if _is_subclass(annotation, Block):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def models_in(model: type[BaseModel]) -> dict[str, type[Block] | None]:
    """A model's keys as the file spells them, each with the model that it holds."""
    return {key: field.model for key, field in _fields_by_key(model).items()}


def keys_of(section: type[Section]) -> dict[str, type[Section] | None]:
    """The same, without the models of Kubernetes' own objects."""
    inner = models_in(section).items()
    return {key: model if model and issubclass(model, Section) else None for key, model in inner}


def referable_keys(model: type[BaseModel]) -> set[str]:
    return {key for key, field in _fields_by_key(model).items() if field.takes_reference}


def all_keys(section: type[Section], at: Key = ()) -> Iterator[Key]:
    for name, inner in keys_of(section).items():
        yield (*at, name)
        if inner:
            yield from all_keys(inner, (*at, name))
