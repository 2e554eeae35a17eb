"""`services.kube-api.audit_log`."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.alias_generators import to_camel

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.fields import BlankIsUnset, OffIsUnset, one_of
from lbforge.config.parse.inline import Inline
from lbforge.config.parse.section import Section

DIRECTORY = "/var/log/kube-audit"
STANDARD_OUTPUT = "-"

_Stages = Annotated[
    tuple[Literal["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"], ...],
    f.OneOrMore,
]
_Level = Literal["None", "Metadata", "Request", "RequestResponse"]
_Limit = Annotated[int, Field(ge=0), OffIsUnset]
# No such name holds a comma or a space, or a capital.
_Names = Annotated[tuple[Annotated[str, AfterValidator(str.lower)], ...], BeforeValidator(f.words)]


class GroupResources(Inline):
    filters: ClassVar[tuple[str, ...]] = ("resources", "resourceNames")

    group: str = ""
    resources: _Names | None = None
    resource_names: f.Texts | None = None

    def check(self) -> None:
        if self.group and not values.is_dns_name(self.group):
            raise ValueError("`group` is an API group such as apps, with no version and no `*`")
        if self.group == "core":
            raise ValueError("the core API group is written as `group: ''`")
        if self.resource_names and not self.resources:
            raise ValueError("resourceNames needs `resources` beside it")


class PolicyRule(Inline):
    filters: ClassVar[tuple[str, ...]] = (
        *("users", "userGroups", "verbs", "resources", "namespaces", "nonResourceURLs"),
    )

    level: Annotated[_Level, one_of("None", "Metadata", "Request", "RequestResponse")]
    users: f.Texts | None = None
    user_groups: f.Texts | None = None
    verbs: _Names | None = None
    resources: tuple[GroupResources, ...] | None = None
    namespaces: _Names | None = None
    non_resource_urls: f.Texts | None = Field(default=None, alias="nonResourceURLs")
    omit_stages: _Stages | None = None
    omit_managed_fields: bool | None = None

    def check(self) -> None:
        for name in ("users", "user_groups", "verbs", "namespaces"):
            if "*" in (getattr(self, name) or ()):
                raise ValueError(
                    f"`*` matches nothing in {to_camel(name)}; for all, remove the key"
                )
        urls = self.non_resource_urls or ()
        if urls and (self.resources or self.namespaces):
            raise ValueError("nonResourceURLs cannot be in one rule with resources or namespaces")
        if any(url != "*" and (not url.startswith("/") or "*" in url[:-1]) for url in urls):
            raise ValueError("each of nonResourceURLs starts with /, and has `*` only at its end")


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
