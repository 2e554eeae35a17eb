"""Checks of the API server's settings against each other and against its extra flags."""

from lbforge.config.model import ClusterConfig, KubeApi
from lbforge.config.parse.problems import Problems
from lbforge.config.sections.encryption import encrypts

_API = ("services", "kube-api")
_ENCRYPTION = (*_API, "secrets_encryption_config")
_CUSTOM = (*_ENCRYPTION, "custom_config")
_WEBHOOK = ("authentication", "webhook")
_WEBHOOK_FLAG = "authentication-token-webhook-config-file"


def check_api(config: ClusterConfig, problems: Problems) -> None:
    api, authentication = config.services.kube_api, config.authentication
    _check_overrides(config, problems)
    _check_encryption(api, problems)
    if "authorization-config" in api.flags:
        problems.error(
            (*_API, "extra_args", "authorization-config"),
            "is lbforge's, which revokes access through it; use authorization-mode",
        )
    has_webhook = authentication.webhook.config_file or _WEBHOOK_FLAG in api.flags
    if "webhook" in authentication.strategy and not has_webhook:
        problems.error((*_WEBHOOK, "config_file"), "is required with the webhook strategy")
    if api.always_pull_images and (config.dns.provider != "none" or config.ingress.add_ons):
        problems.warn(
            (*_API, "always_pull_images"),
            "lbforge's own pods must then come from a registry too, and run upstream's images",
        )
    domain = config.services.kubelet.cluster_domain
    if domain in config.dns.stubdomains:
        problems.error(("dns", "stubdomains", domain), "is the cluster's own domain")


def _check_overrides(config: ClusterConfig, problems: Problems) -> None:
    """The flag wins, as in RKE."""
    api, admission = config.services.kube_api, "admission-control-config-file"
    policy = (*_API, "audit_log", "configuration", "policy")
    for key, is_set, flag in (
        ((*_API, "admission_configuration"), api.admission_configuration, admission),
        ((*_API, "pod_security_configuration"), api.restricts_pods, admission),
        (
            (*_API, "event_rate_limit", "configuration"),
            api.event_rate_limit.configuration,
            admission,
        ),
        (policy, api.audit_log.configuration.policy, "audit-policy-file"),
        (
            (*_WEBHOOK, "config_file"),
            config.authentication.webhook.config_file,
            _WEBHOOK_FLAG,
        ),
    ):
        if is_set and flag in api.flags:
            problems.warn(key, f"has no effect, as extra_args sets {flag}")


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
        gates = (api.extra_args.get("feature-gates"), api.extra_args_array.get("feature-gates"))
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
