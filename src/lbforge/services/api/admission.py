"""The API server's admission plugins and their settings."""

from typing import Any

from lbforge.config.model import KubeApi
from lbforge.config.sections.services.admission import AdmissionConfiguration, EventLimits
from lbforge.services.process import FILES, File, json_file

_EVENT_LIMITS = {"limits": [{"type": "Server", "qps": 5000, "burst": 20000}]}
_RESTRICTED = {
    "apiVersion": "pod-security.admission.config.k8s.io/v1",
    "kind": "PodSecurityConfiguration",
    "defaults": dict.fromkeys(("enforce", "audit", "warn"), "restricted"),
    # As in RKE. Network and storage add-ons live in the first, and need their privileges.
    "exemptions": {"namespaces": ["kube-system", "ingress-nginx"]},
}


def with_plugins(api: KubeApi, command: tuple[str, ...]) -> tuple[str, ...]:
    """This flag adds up when repeated, so the user's plugins do not push ours out."""
    wanted = {
        "NodeRestriction": True,
        "AlwaysPullImages": api.always_pull_images,
        "EventRateLimit": api.event_rate_limit.enabled,
    }
    mentioned = " ".join(argument for argument in command if "admission-plugins=" in argument)
    ours = [name for name, is_wanted in wanted.items() if is_wanted and name not in mentioned]
    return (*command, f"--enable-admission-plugins={','.join(ours)}") if ours else command


def flags(api: KubeApi) -> dict[str, object]:
    return {"admission-control-config-file": f"{FILES}/admission.json"} if files(api) else {}


def files(api: KubeApi) -> dict[str, File]:
    is_named = "EventRateLimit" in ",".join(api.values_of("enable-admission-plugins"))
    limits_events = api.event_rate_limit.enabled or is_named
    if not (api.admission_configuration or api.restricts_pods or limits_events):
        return {}
    document = (api.admission_configuration or AdmissionConfiguration()).document()
    limits = api.event_rate_limit.configuration or EventLimits.model_validate(_EVENT_LIMITS)
    # The limits also for those who enable the plugin in extra_args. It cannot start without.
    implied: dict[str, Any] = {"EventRateLimit": limits.document()}
    if api.restricts_pods:
        implied["PodSecurity"] = _RESTRICTED
    named = {plugin["name"] for plugin in document["plugins"]}
    document["plugins"] += [
        {"name": name, "configuration": settings}
        for name, settings in implied.items()
        if name not in named
    ]
    return {"admission.json": json_file(document)}
