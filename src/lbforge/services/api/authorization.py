"""The API server's authorizers: our denials first, then those that the cluster file asks for."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from lbforge.balancer.haproxy import DENIAL_PORT
from lbforge.config.model import KubeApi
from lbforge.services.api import denials
from lbforge.services.api.denials import Denials, denials_of
from lbforge.services.cluster import Cluster
from lbforge.services.process import FILES, LIVE_FILES, File, json_file

FLAG = "--authorization-config"
_MODE, _WEBHOOK = "authorization-mode", "authorization-webhook-"


def planned_denials(cluster: Cluster) -> Denials:
    exempt = [member.name for member in cluster.members] if cluster.keyring.supplied else []
    return denials_of(cluster.admissions, exempt)


def with_file(service: KubeApi, command: Sequence[str]) -> tuple[str, ...]:
    """The API server refuses the user's flags beside a file, so the file says what they said."""
    kept = (word for word in command if not word.startswith((f"--{_MODE}=", f"--{_WEBHOOK}")))
    return (*kept, f"{FLAG}={LIVE_FILES}/{_file_name(service)}")


def live_file(cluster: Cluster) -> dict[str, File]:
    service = cluster.config.services.kube_api
    return {_file_name(service): _file(planned_denials(cluster), _chosen(service))}


def amended(content: bytes, denied: Denials) -> bytes:
    """A running server's file with other denials. The rest may not change while it runs."""
    found = json.loads(content)["authorizers"]
    others = [each for each in found if not each["name"].startswith(denials.PREFIX)]
    return _file(denied, others).content.encode()


def rewritten(cluster: Cluster, name: str, denied: Denials) -> bytes | None:
    """From the cluster file alone. None for the file of other authorizers."""
    service = cluster.config.services.kube_api
    return _file(denied, _chosen(service)).content.encode() if name == _file_name(service) else None


def webhook_files() -> dict[str, File]:
    def kubeconfig(kind: str) -> File:
        server = {
            "server": f"https://127.0.0.1:{DENIAL_PORT}/{kind}",
            "certificate-authority": f"{FILES}/ca.crt",
        }
        return json_file(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": kind,
                "contexts": [{"name": kind, "context": {"cluster": kind}}],
                "clusters": [{"name": kind, "cluster": server}],
            }
        )

    kinds = (denials.REVOKED_USERS, denials.REMOVED_HOSTS)
    return {denials.kubeconfig_name(kind): kubeconfig(kind) for kind in kinds}


def _file(denied: Denials, others: list[dict[str, Any]]) -> File:
    return json_file(
        {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AuthorizationConfiguration",
            "authorizers": [*denials.authorizers(denied), *others],
        }
    )


def _file_name(service: KubeApi) -> str:
    """Other authorizers get another file, so that a server that is rolled back has its own."""
    digest = hashlib.sha256(json.dumps(_chosen(service)).encode()).hexdigest()
    return f"authorization-{digest[:8]}.json"


def _chosen(service: KubeApi) -> list[dict[str, Any]]:
    flags = service.extra_args | {n: ",".join(v) for n, v in service.extra_args_array.items()}
    return [
        {"type": mode, "name": mode.lower()}
        | ({"webhook": _users_webhook(flags)} if mode == "Webhook" else {})
        for mode in flags.get(_MODE, "Node,RBAC").split(",")
    ]


def _users_webhook(flags: dict[str, str]) -> dict[str, Any]:
    def lifetime(answer: str, default: str) -> str:
        # In the file, zero would stand for the default.
        return re.sub(r"^0+[a-z]*$", "1ns", flags.get(f"{_WEBHOOK}cache-{answer}-ttl", default))

    return {
        "timeout": "30s",
        "authorizedTTL": lifetime("authorized", "5m"),
        "unauthorizedTTL": lifetime("unauthorized", "30s"),
        "subjectAccessReviewVersion": flags.get(f"{_WEBHOOK}version", "v1beta1"),
        "failurePolicy": "NoOpinion",
        "connectionInfo": {
            "type": "KubeConfigFile",
            "kubeConfigFile": flags.get(f"{_WEBHOOK}config-file", ""),
        },
    }
