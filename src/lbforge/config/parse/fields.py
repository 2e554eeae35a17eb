"""The building blocks of the model: its base class and its field types."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUseDefault

from lbforge.config.parse import values
from lbforge.config.parse.problems import closest, quote
from lbforge.config.sections import ranges

# In `Annotated`: this text may come from a variable or a file, as every SecretStr may.
REFERABLE = object()


class Unread(str):
    """Stands for a value whose variable or file was not read."""

    def __new__(cls) -> "Unread":
        return super().__new__(cls, "(unread)")


@dataclass(frozen=True)
class UnsetIf:
    """In a field's `Annotated`: such a value stands for the default."""

    applies: Callable[[object], bool]


class Section(BaseModel):
    """A mapping in the cluster file. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, hide_input_in_errors=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _unless_unread(cls, value: Any, check: Callable[[Any], Any], info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if any(isinstance(rule, UnsetIf) and rule.applies(value) for rule in field.metadata):
            raise PydanticUseDefault
        if not isinstance(value, Unread):
            return check(value)
        return SecretStr(value) if is_secret(field) else value


def _parts(annotation: Any) -> Iterator[Any]:
    """A type with its alternatives and annotations, but not the items of a list or a mapping."""
    yield annotation
    if get_origin(annotation) in (Annotated, Union, UnionType):
        for inner in get_args(annotation):
            yield from _parts(inner)


def is_secret(field: FieldInfo) -> bool:
    return SecretStr in _parts(field.annotation)


def takes_reference(field: FieldInfo) -> bool:
    return is_secret(field) or REFERABLE in (*field.metadata, *_parts(field.annotation))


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


def sorted_set(items: Collection[str]) -> tuple[str, ...]:
    if not items:
        raise ValueError("needs at least one value")
    return tuple(sorted(set(items)))


def _empty_if_null(value: object) -> object:
    return "" if value is None else value


# `key:` with nothing after it is an empty label, or a flag with an empty value.
_MaybeEmpty = BeforeValidator(_empty_if_null)
OneOrMore = BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
ZeroIsUnset = BeforeValidator(lambda value: None if value in ("0", 0) else value)

Argument = Annotated[str, AfterValidator(values.argument), _MaybeEmpty]
Bind = Annotated[str, AfterValidator(values.bind)]
ClusterName = Annotated[str, AfterValidator(values.cluster_name)]
DnsName = Annotated[str, AfterValidator(values.dns_name)]
DockerSocket = Annotated[str, AfterValidator(values.docker_socket)]
EnvironmentEntry = Annotated[str, AfterValidator(values.environment_entry)]
EtcdVersion = Annotated[str, AfterValidator(values.etcd_version)]
FlagName = Annotated[str, AfterValidator(values.flag_name)]
Host = Annotated[str, AfterValidator(values.host)]
HostKey = Annotated[str, AfterValidator(values.host_key), REFERABLE]
HostPath = Annotated[str, AfterValidator(values.host_path)]
Image = Annotated[str, AfterValidator(values.image)]
Ipv4Address = Annotated[str, AfterValidator(values.ipv4_address)]
KubernetesVersion = Annotated[str, AfterValidator(values.kubernetes_version)]
LabelKey = Annotated[str, AfterValidator(values.label_key)]
LabelValue = Annotated[str, AfterValidator(values.label_value), _MaybeEmpty]
LocalPath = Annotated[Path, BeforeValidator(values.local_path)]
LocalPathOrNone = Annotated[str, AfterValidator(values.local_path_or_none)]
MaxUnavailable = Annotated[str, AfterValidator(values.max_unavailable)]
Namespace = Annotated[str, AfterValidator(values.namespace)]
NamespacedName = Annotated[str, AfterValidator(values.namespaced_name)]
Nameserver = Annotated[str, AfterValidator(values.nameserver)]
PathOrUrl = Annotated[str, AfterValidator(values.path_or_url)]
PodRange = Annotated[str, AfterValidator(ranges.pod_text)]
Port = Annotated[int, Field(ge=1, le=65535)]
PortRange = Annotated[str, AfterValidator(values.port_range)]
ReferableText = Annotated[str, REFERABLE]
San = Annotated[str, AfterValidator(values.san)]
ServiceRange = Annotated[str, AfterValidator(ranges.service_text)]
Url = Annotated[str, AfterValidator(values.url), REFERABLE]
User = Annotated[str, AfterValidator(values.user)]
