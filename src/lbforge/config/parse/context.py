"""The validation context of a cluster file: where pydantic is in it, and what it has found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lbforge.config.parse.documents import Key
from lbforge.config.parse.invalid import INVALID, InvalidValueError
from lbforge.config.parse.problems import NOT_A_MAPPING, Problems
from lbforge.config.parse.references import References

Validator = Callable[[Any], Any]

_NUMBER = "expected a whole number"
_SWITCH = "expected true or false"
_WORDING = {
    "missing": "is required",
    "tuple_type": "expected a list, with `- ` before each item",
    "dict_type": NOT_A_MAPPING,
    "model_type": NOT_A_MAPPING,
    "string_type": "expected a single value; quote text that holds ': ' or starts with '[' or '{'",
    "int_type": _NUMBER,
    "int_parsing": _NUMBER,
    "float_type": "expected a number",
    "float_parsing": "expected a number",
    "bool_type": _SWITCH,
    "bool_parsing": _SWITCH,
    "literal_error": "expected {expected}",
    "value_error": "{error}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
}


@dataclass
class Context:
    directory: Path
    problems: Problems
    references: References
    all_keys: Sequence[Key]
    """Every key of the model, to tell where a misplaced one belongs."""
    key: Key = field(default=(), init=False)

    def validate_field(self, name: str, value: object, validate: Validator) -> Any:
        return self._validate(name, value, validate, skip=0)

    def validate_items(self, items: Sequence[object], validate: Validator) -> tuple[Any, ...]:
        """One by one, so that an invalid item leaves the others their values and numbers."""

        def validate_item(item: object) -> Any:
            return validate([item])[0]

        return tuple(self._validate(i, each, validate_item, skip=1) for i, each in enumerate(items))

    def validate_entries(
        self, entries: dict[str, object], validate: Validator, what: str
    ) -> dict[str, Any]:
        """The valid ones, of a mapping where a key has several spellings."""
        valid: dict[str, Any] = {}
        for written, value in entries.items():
            entry = self._validate(written, {written: value}, validate, skip=1)
            if entry is INVALID:
                continue
            ((name, parsed),) = entry.items()
            if name in valid:
                first = self.problems.as_written(self.key, name)
                self.problems.repeated(f"{what} {name}", (*self.key, written), first)
                continue
            valid[name] = parsed
            if name != written:
                self.problems.spellings[self.key, name] = written
        return valid

    def _validate(self, part: str | int, value: object, validate: Validator, skip: int) -> Any:
        """The valid value, or INVALID. The first `skip` parts of an error's place repeat `part`."""
        outer, self.key = self.key, (*self.key, part)
        try:
            return validate(value)
        except ValidationError as failure:
            for error in failure.errors(include_url=False, include_input=False):
                inner = (part for part in error["loc"][skip:] if part != "[key]")
                wording = _WORDING.get(error["type"], error["msg"])
                message = wording.format(**error["ctx"]) if "ctx" in error else wording
                self.problems.error((*self.key, *inner), message)
        except InvalidValueError:
            pass
        finally:
            self.key = outer
        return INVALID
