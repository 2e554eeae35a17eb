"""The API server's audit log."""

import posixpath

from lbforge.config.sections.services.audit import DIRECTORY, STANDARD_OUTPUT
from lbforge.services.cluster import Cluster
from lbforge.services.process import FILES, File, json_file

HEALTH_PATHS = ("/healthz", "/livez", "/readyz")

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        # Health checks and heartbeats would push everything else out of the log.
        {"level": "None", "nonResourceURLs": [f"{path}*" for path in HEALTH_PATHS]},
        {
            "level": "None",
            "verbs": ["get", "patch", "update"],
            "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}],
        },
        {"level": "Metadata"},
    ],
}


def flags(cluster: Cluster) -> dict[str, object]:
    log = cluster.config.services.kube_api.audit_log
    if not log.enabled:
        return {}
    settings = log.configuration
    return {
        "audit-policy-file": f"{FILES}/audit-policy.json",
        "audit-log-path": _places(cluster)[1],
        "audit-log-maxage": settings.max_age,
        "audit-log-maxbackup": settings.max_backup,
        "audit-log-maxsize": settings.max_size,
        **({} if settings.format == "json" else {"audit-log-format": settings.format}),
    }


def files(cluster: Cluster) -> dict[str, File]:
    log = cluster.config.services.kube_api.audit_log
    policy = log.configuration.policy.document() if log.configuration.policy else _POLICY
    return {"audit-policy.json": json_file(policy)} if log.enabled else {}


def bind(cluster: Cluster) -> str:
    return f"{_places(cluster)[0]}:{DIRECTORY}"


def _places(cluster: Cluster) -> tuple[str, str]:
    """The host's directory to mount, and the log's path in the container."""
    api = cluster.config.services.kube_api
    path = api.audit_log.configuration.path
    directory, name = posixpath.split(path)
    if not api.audit_log.enabled or path == STANDARD_OUTPUT or directory == DIRECTORY:
        return cluster.paths.audit_log, path
    if api.mounts(path) and not path.startswith(f"{DIRECTORY}/"):
        return cluster.paths.audit_log, path
    # Not at its own path, where it could hide a directory of the image.
    return posixpath.join(cluster.paths.prefix, directory[1:]), f"{DIRECTORY}/{name}"
