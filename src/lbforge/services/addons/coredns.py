"""CoreDNS, as Kubernetes objects."""

import hashlib
from typing import Any

from lbforge.services.addons import pods, rbac
from lbforge.services.cluster import Cluster

DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
_LABELS = {"k8s-app": "kube-dns"}
_SELECTOR = {"matchLabels": _LABELS}
# Not 53, so that it needs neither root nor a capability.
_PORT = 1053


def objects(cluster: Cluster) -> list[dict[str, Any]]:
    if cluster.config.dns.provider == "none":
        return []
    corefile = _corefile(cluster)
    rules = [
        rbac.rule("", "endpoints namespaces pods services", "list watch"),
        rbac.rule("discovery.k8s.io", "endpointslices", "list watch"),
    ]
    account = {"kind": "ServiceAccount", "name": "coredns", "namespace": "kube-system"}
    service = {
        "selector": _LABELS,
        "clusterIP": str(cluster.config.services.kubelet.cluster_dns_server),
        "ports": [
            {"name": "dns", "port": 53, "targetPort": _PORT, "protocol": "UDP"},
            {"name": "dns-tcp", "port": 53, "targetPort": _PORT, "protocol": "TCP"},
            {"name": "metrics", "port": 9153, "protocol": "TCP"},
        ],
    }
    return [
        _object("v1", "ServiceAccount"),
        rbac.cluster_role("system:coredns", rules),
        rbac.binding("system:coredns", "system:coredns", account),
        _object("v1", "ConfigMap", data={"Corefile": corefile}),
        _object("v1", "Service", "kube-dns", spec=service),
        _object(
            "policy/v1", "PodDisruptionBudget", spec={"maxUnavailable": 1, "selector": _SELECTOR}
        ),
        _object("apps/v1", "Deployment", spec=_deployment(cluster, corefile)),
    ]


def _object(api_version: str, kind: str, name: str = "coredns", **body: object) -> dict[str, Any]:
    metadata = {"name": name, "namespace": "kube-system", "labels": _LABELS}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def _corefile(cluster: Cluster) -> str:
    dns = cluster.config.dns
    upstreams = " ".join(dns.upstreamnameservers) or "/etc/resolv.conf"
    reverse = " ".join(dns.reversecidrs) or "in-addr.arpa ip6.arpa"
    stubs = "".join(_stub(domain, dns.stubdomains[domain]) for domain in sorted(dns.stubdomains))
    own = cluster.config.services.kubelet.cluster_domain
    # CoreDNS takes the block with the longest match, so such a stub would get the cluster's names.
    if any(own.endswith(f".{domain}") for domain in dns.stubdomains):
        stubs += _cluster_block(own)
    return f"""\
.:{_PORT} {{
    errors
    health {{
        lameduck 5s
    }}
    ready
    kubernetes {own} {reverse} {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }}
    prometheus :9153
    forward . {upstreams} {{
        max_concurrent 1000
    }}
    cache 30
    loadbalance
}}
{stubs}"""


def _cluster_block(domain: str) -> str:
    return f"""\
{domain}:{_PORT} {{
    errors
    ready
    kubernetes {domain} {{
        pods insecure
        ttl 30
    }}
    prometheus :9153
    cache 30
    loadbalance
}}
"""


def _stub(domain: str, servers: tuple[str, ...]) -> str:
    return f"""\
{domain}:{_PORT} {{
    errors
    prometheus :9153
    forward . {" ".join(servers)}
    cache 30
    loadbalance
}}
"""


def _deployment(cluster: Cluster, corefile: str) -> dict[str, Any]:
    dns = cluster.config.dns
    container = {
        "name": "coredns",
        "image": f"localhost/lbforge/coredns:{cluster.versions.coredns}",
        "imagePullPolicy": "Never",
        "args": ["-conf", "/etc/coredns/Corefile"],
        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "512Mi"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": True}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 2},
        "livenessProbe": {
            "httpGet": {"path": "/health", "port": 8080},
            "initialDelaySeconds": 60,
            "timeoutSeconds": 5,
        },
        "securityContext": pods.UNPRIVILEGED,
    }
    named = cluster.config.system_images.coredns
    upstream = f"registry.k8s.io/coredns/coredns:v{cluster.versions.coredns}"
    pod: dict[str, Any] = {
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "affinity": pods.apart(_SELECTOR),
        "containers": [
            pods.obtainable(cluster.config, container, upstream, str(named) if named else None)
        ],
        "volumes": [{"name": "config", "configMap": {"name": "coredns"}}],
        **pods.placement(cluster.config, dns.node_selector, dns.tolerations),
    }
    annotations = {"lbforge.io/corefile": hashlib.sha256(corefile.encode()).hexdigest()[:16]}
    replicas = min(2, len(pods.homes(cluster.config)))
    return pods.deployment(replicas, pod, labels=_LABELS, annotations=annotations)
