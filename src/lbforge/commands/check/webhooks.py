"""A real admission webhook, which each API server calls through a Service on another node."""

import base64
import secrets
import time
from collections.abc import Mapping

from lbforge.cluster.datapath import objects, prober
from lbforge.cluster.datapath.trial import Trial
from lbforge.commands.check.api_servers import ApiServer
from lbforge.errors import LbforgeError
from lbforge.kube.client import Object
from lbforge.parallel import run_each
from lbforge.pki.certificates import Subject, issue, new_authority
from lbforge.pki.keyring import now
from lbforge.plan.findings import Finding, judged

WEBHOOK = "webhook"
_LABEL = "lbforge.io/check-webhook"
_DRY_RUN = f"/api/v1/namespaces/{objects.NAMESPACE}/configmaps?dryRun=All"
_CALL_SECONDS = 2


def webhook_findings(trial: Trial, servers: Mapping[str, ApiServer]) -> list[Finding]:
    if not trial.services:
        return []
    names = {anchor: service["metadata"]["name"] for anchor, service in trial.services.items()}
    authority = new_authority("lbforge check", now())
    hostnames = tuple(f"{name}.{objects.NAMESPACE}.svc" for name in names.values())
    subject = Subject("", "webhook", server_names=hostnames, client=False)
    pair, verdict = issue(authority, subject, secrets.token_bytes(), now()), "it was called"
    for anchor in names:
        own = trial.pods[anchor].prober
        own.in_pod(prober.serve_webhook, pair.certificate + pair.key, verdict).result()
    try:
        trial.create(
            objects.WEBHOOKS,
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                "metadata": objects.metadata(trial.id),
                "webhooks": [_webhook(name, authority.certificate) for name in names.values()],
            },
        )
    except LbforgeError as error:
        return [Finding(WEBHOOK, None, False, f"it cannot be registered: {error.message}")]

    def call(server: ApiServer, anchor: str) -> str | None:
        metadata = {"name": names[anchor], "labels": {_LABEL: names[anchor]}}
        try:
            server.text(_DRY_RUN, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        except LbforgeError as error:
            return None if verdict in error.message else error.message
        return "the API server does not call it"

    def examine(host: str) -> Finding:
        """One that answers is enough: another's pod may be on a broken host."""
        anchors = [anchor for anchor in names if anchor != host] or list(names)
        deadline = time.monotonic() + trial.timeouts.connection
        while True:
            for anchor in anchors:
                if not (fault := call(servers[host], anchor)):
                    return judged(WEBHOOK, host, None, f"its API server calls one on {anchor}")
            if time.monotonic() > deadline:
                break
            time.sleep(trial.timeouts.poll)
        cause = "check this host's kube-proxy and pod network, and any proxy in kube-api.extra_env"
        detail = f"its API server cannot call a webhook on {', '.join(anchors)} ({fault}): {cause}"
        return Finding(WEBHOOK, host, False, detail)

    return run_each(examine, servers)


def _webhook(service: str, authority: str) -> Object:
    """Only a dry run of a ConfigMap that has this trial's random label can match it."""
    return {
        "name": f"{service}.check.lbforge.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": _CALL_SECONDS,
        "failurePolicy": "Fail",  # Or the server would not say why it failed.
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["configmaps"],
            }
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": objects.NAMESPACE}},
        "objectSelector": {"matchLabels": {_LABEL: service}},
        "matchConditions": [{"name": "dry-run", "expression": "request.dryRun"}],
        "clientConfig": {
            "service": {"namespace": objects.NAMESPACE, "name": service, "port": prober.TLS_PORT},
            "caBundle": base64.b64encode(authority.encode()).decode(),
        },
    }
