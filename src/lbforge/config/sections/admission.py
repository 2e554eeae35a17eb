"""The settings of the API server's admission plugins."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lbforge.config.parse.fields import Section, one_of
from lbforge.config.parse.inline import BlankIsUnset, Inline, OffIsUnset

PodSecurityLevel = Annotated[
    Literal["privileged", "restricted"], one_of("privileged", "restricted"), OffIsUnset
]
_LimitType = Literal["Server", "Namespace", "User", "SourceAndObject"]


class Plugin(Inline):
    name: str
    path: str | None = None
    configuration: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _has_settings(self) -> Self:
        if not (self.path or self.configuration):
            raise ValueError("needs `configuration`, or the `path` of a file that holds it")
        return self


class AdmissionConfiguration(Inline):
    api_version: Literal["apiserver.config.k8s.io/v1"] = "apiserver.config.k8s.io/v1"
    kind: Literal["AdmissionConfiguration"] = "AdmissionConfiguration"
    plugins: tuple[Plugin, ...] = ()


class EventLimit(Inline):
    type: Annotated[_LimitType, one_of("Server", "Namespace", "User", "SourceAndObject")]
    qps: Annotated[int, Field(ge=1)]
    burst: Annotated[int, Field(ge=1)]
    cache_size: Annotated[int, Field(ge=0)] | None = None


class EventLimits(Inline):
    api_version: Literal["eventratelimit.admission.k8s.io/v1alpha1"] = (
        "eventratelimit.admission.k8s.io/v1alpha1"
    )
    kind: Literal["Configuration"] = "Configuration"
    limits: tuple[EventLimit, ...]


class EventRateLimit(Section):
    enabled: bool = False
    """Limit the rate at which Events are accepted."""
    configuration: Annotated[EventLimits | None, BlankIsUnset] = None
    """The plugin's `Configuration`. Default: 5,000 a second per server, in bursts of 20,000."""
