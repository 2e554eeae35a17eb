"""`services.kube-api`."""

from typing import Annotated

from pydantic import AfterValidator

from lbforge.config.parse import values
from lbforge.config.parse.fields import BlankIsUnset, OffIsUnset
from lbforge.config.parse.invalid import unless_invalid
from lbforge.config.parse.problems import Problems
from lbforge.config.sections.authentication import WEBHOOK_FILE, Authentication
from lbforge.config.sections.ranges import DEFAULT_SERVICE_RANGES, ServiceRanges
from lbforge.config.sections.services.admission import (
    AdmissionConfiguration,
    EventRateLimit,
    PodSecurityLevel,
)
from lbforge.config.sections.services.audit import AuditLog
from lbforge.config.sections.services.encryption import SecretsEncryption, encrypts
from lbforge.config.sections.services.service import Service

KEY = ("services", "kube-api")
_ENCRYPTION = (*KEY, "secrets_encryption_config")
_CUSTOM = (*_ENCRYPTION, "custom_config")
_ADMISSION_FLAG = "admission-control-config-file"
_WEBHOOK_FLAG = "authentication-token-webhook-config-file"


class KubeApi(Service):
    service_cluster_ip_range: ServiceRanges = DEFAULT_SERVICE_RANGES
    """Addresses for Services: `IPV4[,IPV6]`. Fixed once the cluster exists."""
    service_node_port_range: Annotated[str, AfterValidator(values.port_range)] = "30000-32767"
    """Ports for NodePort Services."""
    pod_security_configuration: PodSecurityLevel = "privileged"
    """The [Pod Security level](api-server.md#admission) of namespaces that have no label for it."""
    always_pull_images: bool = False
    """Make every pod ask the registry for its images, lbforge's own pods too."""
    admission_configuration: Annotated[AdmissionConfiguration | None, BlankIsUnset] = None
    """An `AdmissionConfiguration`. Its plugins' settings win over those from other keys."""
    event_rate_limit: Annotated[EventRateLimit, OffIsUnset] = EventRateLimit()
    audit_log: AuditLog = AuditLog()
    secrets_encryption_config: SecretsEncryption = SecretsEncryption()

    @property
    def node_ports(self) -> range:
        """The flag wins over the key, and a blank one means Kubernetes' default."""
        given = self.value_of("service-node-port-range", self.service_node_port_range)
        return values.flag_ports(given) or range(30000, 32768)

    @property
    def restricts_pods(self) -> bool:
        return self.pod_security_configuration == "restricted"


def check_kube_api(api: KubeApi, authentication: Authentication, problems: Problems) -> None:
    _check_overrides(api, authentication, problems)
    _check_encryption(api, problems)
    with unless_invalid():
        has_webhook = authentication.webhook.config_file or _WEBHOOK_FLAG in api.flags
        if "webhook" in authentication.strategy and not has_webhook:
            problems.error(WEBHOOK_FILE, "is required with the webhook strategy")


@unless_invalid()
def _check_overrides(api: KubeApi, authentication: Authentication, problems: Problems) -> None:
    """The flag wins, as in RKE."""
    limits = (*KEY, "event_rate_limit", "configuration")
    policy = (*KEY, "audit_log", "configuration", "policy")
    for key, is_set, flag in (
        ((*KEY, "admission_configuration"), api.admission_configuration, _ADMISSION_FLAG),
        ((*KEY, "pod_security_configuration"), api.restricts_pods, _ADMISSION_FLAG),
        (limits, api.event_rate_limit.configuration, _ADMISSION_FLAG),
        (policy, api.audit_log.configuration.policy, "audit-policy-file"),
        (WEBHOOK_FILE, authentication.webhook.config_file, _WEBHOOK_FLAG),
    ):
        if is_set and flag in api.flags:
            problems.warn(key, f"has no effect, as extra_args sets {flag}")


@unless_invalid()
def _check_encryption(api: KubeApi, problems: Problems) -> None:
    settings = api.secrets_encryption_config
    if "encryption-provider-config" in api.flags and (
        settings.custom_config or not settings.enabled
    ):
        problems.error(_ENCRYPTION, "extra_args sets encryption-provider-config; keep one of them")
    elif not settings.enabled:
        problems.warn((*_ENCRYPTION, "enabled"), "Secrets are stored in etcd unencrypted")
    elif settings.custom_config:
        if not encrypts(settings.custom_config.rules(), "secrets"):
            problems.warn(_CUSTOM, "Secrets are stored in etcd unencrypted")
        gates = api.values_of("feature-gates")
        for index, rule in enumerate(settings.custom_config.resources):
            for number, provider in enumerate(rule.providers):
                key = (*_CUSTOM, "resources", index, "providers", number, "kms")
                if not provider.kms:
                    continue
                if provider.kms.api_version == "v1" and "KMSv1" not in str(gates):
                    problems.error(key, "needs `apiVersion: v2`, or the feature gate KMSv1=true")
                socket = provider.kms.endpoint.removeprefix("unix://")
                if not (socket.startswith("/@") or api.mounts(socket)):
                    problems.error(key, "list its socket's directory in kube-api's extra_binds")
