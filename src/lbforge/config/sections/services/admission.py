"""The settings of the API server's admission plugins."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from lbforge.config.parse.documents import typed
from lbforge.config.parse.fields import BlankIsUnset, OffIsUnset, one_of
from lbforge.config.parse.inline import Inline
from lbforge.config.parse.section import Section

PodSecurityLevel = Annotated[
    Literal["privileged", "restricted"], one_of("privileged", "restricted"), OffIsUnset
]
_LimitType = Literal["Server", "Namespace", "User", "SourceAndObject"]


def _plugin_settings(settings: dict[str, Any]) -> Any:
    """No model describes them, so their values get the types that kubectl would give them."""
    return typed({"apiVersion" if k == "apiversion" else k: v for k, v in settings.items()})


class Plugin(Inline):
    name: str
    path: str | None = None
    configuration: Annotated[dict[str, Any], AfterValidator(_plugin_settings)] | None = None

    def check(self) -> None:
        if not (self.path or self.configuration):
            raise ValueError("needs `configuration`, or the `path` of a file that holds it")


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
    configuration: Annotated[EventLimits | None, BlankIsUnset] = None
    """The plugin's `Configuration`. Default: 5,000 a second per server, in bursts of 20,000."""
    enabled: bool = Field(default_factory=lambda given: given.get("configuration") is not None)
    """Limit the rate at which Events are accepted. Default: if there is a `configuration`."""
