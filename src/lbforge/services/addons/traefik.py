"""Traefik, the optional ingress controller, as Kubernetes objects."""

from functools import partial
from typing import Any

from lbforge.config.model import ClusterConfig, Node
from lbforge.config.sections.ingress import TRAEFIK_CLASS, TRAEFIK_PORTS, TRAEFIK_SERVICE, Ingress
from lbforge.services.addons import pods, rbac
from lbforge.services.cluster import Cluster

NAMESPACE, NAME = TRAEFIK_SERVICE.split("/")
OWNER_LABEL = pods.OWNER_LABEL
_ROLE = "lbforge:traefik"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
# By kind, in the order of removal.
PATHS = {
    "IngressClass": f"/apis/networking.k8s.io/v1/ingressclasses/{TRAEFIK_CLASS}",
    "Service": f"/api/v1/namespaces/{NAMESPACE}/services/{NAME}",
    "Deployment": f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{NAME}",
    "PodDisruptionBudget": f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/{NAME}",
    "ClusterRoleBinding": f"{_RBAC}/clusterrolebindings/{_ROLE}",
    "ClusterRole": f"{_RBAC}/clusterroles/{_ROLE}",
    "ServiceAccount": f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{NAME}",
}

_LABELS = {OWNER_LABEL: NAME}
_SELECTOR = {"matchLabels": _LABELS}
_READS = {
    "": "nodes secrets services",
    "discovery.k8s.io": "endpointslices",
    "networking.k8s.io": "ingressclasses ingresses",
}


_object = partial(pods.manifest, NAMESPACE, NAME)


def homes(config: ClusterConfig) -> tuple[Node, ...]:
    """The nodes that need the image. Labels are no guide, as anyone may set them."""
    return config.nodes if config.ingress.tolerations else pods.homes(config)


def objects(cluster: Cluster) -> list[dict[str, Any]]:
    ingress = cluster.config.ingress
    if ingress.provider != NAME:
        return []
    rules = [rbac.rule(group, resources, "list watch") for group, resources in _READS.items()]
    account = {"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}
    budget = {
        "maxUnavailable": 1,
        "selector": _SELECTOR,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    made = [
        _object("v1", "ServiceAccount"),
        rbac.cluster_role(_ROLE, rules),
        rbac.binding(_ROLE, _ROLE, account),
        _ingress_class(ingress),
        _service(cluster.config),
        _object("policy/v1", "PodDisruptionBudget", spec=budget),
        _object("apps/v1", "Deployment", spec=_deployment(cluster)),
    ]
    return [each | {"metadata": each["metadata"] | {"labels": _LABELS}} for each in made]


def _ingress_class(ingress: Ingress) -> dict[str, Any]:
    is_default = str(ingress.default_ingress_class).lower()
    annotations = {"ingressclass.kubernetes.io/is-default-class": is_default}
    return _object(
        "networking.k8s.io/v1",
        "IngressClass",
        metadata={"name": TRAEFIK_CLASS, "annotations": annotations},
        spec={"controller": "traefik.io/ingress-controller"},
    )


def _service(config: ClusterConfig) -> dict[str, Any]:
    spec = {
        "type": "LoadBalancer",
        "loadBalancerClass": config.load_balancer.class_name,
        "externalTrafficPolicy": "Local",
        "selector": _LABELS,
        "ports": [
            {"name": "web", "port": 80, "targetPort": "web", "protocol": "TCP"},
            {"name": "websecure", "port": 443, "targetPort": "websecure", "protocol": "TCP"},
        ],
    }
    service = _object("v1", "Service", spec=spec)
    address = config.ingress.address and str(config.ingress.address)
    asked = {"lbforge.io/addresses": address, "lbforge.io/pool": config.ingress.pool}
    if annotations := {key: value for key, value in asked.items() if value}:
        service["metadata"]["annotations"] = annotations
    return service


def _arguments(ingress: Ingress) -> list[str]:
    flags = {f"entrypoints.{name}.address": f":{port}" for name, port in TRAEFIK_PORTS.items()}
    for name in ("web", "websecure"):
        flags[f"entrypoints.{name}.asdefault"] = "true"
        # It goes on serving until the address and kube-proxy have let go of it.
        flags[f"entrypoints.{name}.transport.lifecycle.requestacceptgracetimeout"] = "5s"
        flags[f"entrypoints.{name}.transport.lifecycle.gracetimeout"] = "30s"
    flags |= {
        "entrypoints.websecure.http.tls": "true",
        "global.checknewversion": "false",
        "global.sendanonymoususage": "false",
        "ping": "true",
        "providers.kubernetesingress": "true",
        "providers.kubernetesingress.allowemptyservices": "true",
        "providers.kubernetesingress.strictprefixmatching": "true",
    }
    if not ingress.default_ingress_class:
        flags["providers.kubernetesingress.ingressclass"] = TRAEFIK_CLASS
    # Traefik reads names in any case.
    chosen = {name: f"--{name}={value}" for name, value in flags.items()}
    chosen |= {name.lower(): f"--{name}={value}" for name, value in ingress.extra_args.items()}
    # The kubelet would expand $(NAME).
    return [chosen[name].replace("$", "$$") for name in sorted(chosen)]


def _deployment(cluster: Cluster) -> dict[str, Any]:
    ingress = cluster.config.ingress
    ping = {"httpGet": {"path": "/ping", "port": "traefik"}, "timeoutSeconds": 5}
    container = {
        "name": NAME,
        "image": pods.image_name(cluster.images[NAME]),
        "imagePullPolicy": "Never",
        "args": _arguments(ingress),
        "ports": [
            {"name": n, "containerPort": p, "protocol": "TCP"} for n, p in TRAEFIK_PORTS.items()
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        # /ping answers a moment before the Ingresses have been read.
        "readinessProbe": ping | {"initialDelaySeconds": 3, "periodSeconds": 2},
        "livenessProbe": ping | {"initialDelaySeconds": 60},
        "securityContext": pods.UNPRIVILEGED,
    }
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": _SELECTOR,
        # Or the pods that a rollout is about to end would push their successors together.
        "matchLabelKeys": ["pod-template-hash"],
    }
    version = cluster.images[NAME].partition(":")[2].partition("-")[0]
    upstream = f"docker.io/library/traefik:v{version}"
    pod: dict[str, Any] = {
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "terminationGracePeriodSeconds": 45,
        # A Service named traefik would otherwise set TRAEFIK_* variables, which Traefik reads.
        "enableServiceLinks": False,
        "topologySpreadConstraints": [spread],
        "containers": [pods.obtainable(cluster.config, container, upstream)],
        **pods.placement(cluster.config, ingress.node_selector, ingress.tolerations),
    }
    return pods.deployment(2, pod, labels=_LABELS)
