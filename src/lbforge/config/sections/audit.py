"""`services.kube-api.audit_log`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from lbforge.config.parse import values
from lbforge.config.parse.fields import OneOrMore, Section, one_of
from lbforge.config.parse.inline import BlankIsUnset, Inline, OffIsUnset, Texts

DIRECTORY = "/var/log/kube-audit"
STANDARD_OUTPUT = "-"

_Stages = Annotated[
    tuple[Literal["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"], ...],
    OneOrMore,
]
_Level = Literal["None", "Metadata", "Request", "RequestResponse"]
_Limit = Annotated[int, Field(ge=0), OffIsUnset]


class GroupResources(Inline):
    group: str = ""
    resources: Texts | None = None
    resource_names: Texts | None = None


class PolicyRule(Inline):
    level: Annotated[_Level, one_of("None", "Metadata", "Request", "RequestResponse")]
    users: Texts | None = None
    user_groups: Texts | None = None
    verbs: Texts | None = None
    resources: tuple[GroupResources, ...] | None = None
    namespaces: Texts | None = None
    non_resource_urls: Texts | None = Field(default=None, alias="nonResourceURLs")
    omit_stages: _Stages | None = None
    omit_managed_fields: bool | None = None


class Policy(Inline):
    """The API server passes over a misspelt key, and the rule then matches more than was meant."""

    api_version: Literal["audit.k8s.io/v1"] = "audit.k8s.io/v1"
    kind: Literal["Policy"] = "Policy"
    omit_stages: _Stages | None = None
    omit_managed_fields: bool | None = None
    rules: tuple[PolicyRule, ...]


def _log_path(text: str) -> str:
    if text in (STANDARD_OUTPUT, "/dev/stdout"):
        return STANDARD_OUTPUT
    path = values.host_path(text)
    if text.endswith("/") or path.count("/") < 2 or path == DIRECTORY:
        raise ValueError(f"expected a file in a directory, such as {DIRECTORY}/audit-log.json")
    return path


class AuditConfiguration(Section):
    max_age: _Limit = 30
    """Days to keep an old file."""
    max_backup: _Limit = 10
    """Old files to keep."""
    max_size: _Limit = 100
    """Megabytes at which a new file begins."""
    path: Annotated[str, AfterValidator(_log_path), OffIsUnset] = f"{DIRECTORY}/audit-log.json"
    """The log on each control-plane host, under `prefix_path`; `-` is the container's log."""
    format: Annotated[Literal["json", "legacy"], one_of("json", "legacy"), OffIsUnset] = "json"
    """`json`, or `legacy` for a line of text per event."""
    policy: Annotated[Policy | None, BlankIsUnset] = None
    """An audit `Policy`. Default: metadata of all but health checks and lease renewals."""


class AuditLog(Section):
    enabled: bool = True
    """Keep an [audit log](api-server.md#audit-log)."""
    configuration: AuditConfiguration = AuditConfiguration()
