"""The `monitoring` block."""

from typing import Annotated, Literal

from pydantic import Field

from lbforge.config.parse import fields as f
from lbforge.config.parse.fields import Section, one_of
from lbforge.config.parse.inline import OffIsUnset
from lbforge.config.sections.ingress import Toleration

_Provider = Annotated[Literal["none", "metrics-server"], one_of("none", "metrics-server")]


class Monitoring(Section):
    provider: Annotated[_Provider, OffIsUnset] = "none"
    """[`metrics-server`](add-ons.md#metrics-server) serves `kubectl top` and autoscalers."""
    options: dict[f.FlagName, f.Argument] = Field(default_factory=dict)
    """Its flags to add or override, as `name: value`."""
    replicas: Annotated[int, Field(ge=1), OffIsUnset] = 1
    """The number of its pods."""
    node_selector: dict[f.LabelKey, f.LabelValue] = Field(default_factory=dict)
    """Labels of the nodes that may run it."""
    tolerations: tuple[Toleration, ...] = ()
    """Taints that its pods tolerate."""
    metrics_server_priority_class_name: Annotated[f.DnsName, OffIsUnset] = "system-cluster-critical"
    """Its pods' PriorityClass."""
