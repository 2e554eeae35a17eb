"""The Service and its backends, as data."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from lbforge.balancer.haproxy import API_PORT
from lbforge.config.parse.values import as_ip
from lbforge.config.sections.endpoint import Family, family_of
from lbforge.config.sections.service_endpoint import (
    AVI_INFRA_SETTING,
    METALLB_ADDRESSES,
    OWN_PREFIX,
    ServiceEndpoint,
)
from lbforge.kube.client import Object
from lbforge.kube.services import status_entries

CLUSTER_ID = f"{OWN_PREFIX}cluster-id"
CLUSTER_NAME = f"{OWN_PREFIX}cluster-name"
FINALIZER = f"{OWN_PREFIX}control-plane-endpoint"
FAMILIES: Mapping[Family, str] = {"ipv4": "IPv4", "ipv6": "IPv6"}

# Without it, AKO in NodePort mode sends the traffic to the management cluster's own nodes.
_AVI_SKIP_NODE_PORT = "skipnodeport.ako.vmware.com/enabled"
_PORT = {"name": "https", "protocol": "TCP", "port": API_PORT}


@dataclass(frozen=True)
class Wanted:
    cluster_id: str
    cluster_name: str
    name: str
    settings: ServiceEndpoint
    port: int
    family: Family
    address: str | None
    """None leaves the choice to the controller."""
    backends: Mapping[str, str]
    """Each control-plane host's address, by its name."""


def service_name(cluster_name: str) -> str:
    """A Service's name is stricter than a cluster's. Names that differ stay different."""
    stem = re.sub(r"[^a-z0-9]+", "-", cluster_name.lower())
    stem = (stem if stem[0].isalpha() else f"cluster-{stem}")[:42]
    if stem != cluster_name:
        stem = f"{stem.rstrip('-')}-{hashlib.sha256(cluster_name.encode()).hexdigest()[:6]}"
    return f"{stem}-control-plane"


def service(wanted: Wanted, owner: Object | None) -> Object:
    settings = wanted.settings
    annotations = {_AVI_SKIP_NODE_PORT: "true"} if settings.preset == "avi" else {}
    annotations |= settings.annotations
    if settings.avi_infra_setting:
        annotations[AVI_INFRA_SETTING] = settings.avi_infra_setting
    spec: Object = {
        "type": "LoadBalancer",
        "ipFamilyPolicy": "SingleStack",
        "ipFamilies": [FAMILIES[wanted.family]],
        "ports": [{**_PORT, "port": wanted.port, "targetPort": API_PORT}],
    }
    if wanted.address and settings.address_key:
        annotations[settings.address_key] = wanted.address
    # MetalLB refuses a Service that has both its annotation and the field.
    if wanted.address and settings.address_key not in METALLB_ADDRESSES:
        spec["loadBalancerIP"] = wanted.address
    metadata = _metadata(wanted, owner, {}, annotations) | {"finalizers": [FINALIZER]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def backends(wanted: Wanted, live_service: Object | None) -> list[Object]:
    """Every host counts as ready: nothing watches them between runs, so the balancer must."""
    addresses = sorted(wanted.backends.values())
    labels = {
        "kubernetes.io/service-name": wanted.name,
        "endpointslice.kubernetes.io/managed-by": "lbforge.io",
    }
    endpoint_slice = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": _metadata(wanted, live_service, labels, {}),
        "addressType": FAMILIES[wanted.family],
        "ports": [_PORT],
        # Kubernetes reads a missing `ready` as true, but AKO as false.
        "endpoints": [{"addresses": [ip], "conditions": {"ready": True}} for ip in addresses],
    }
    # Or the management cluster would copy it into a second EndpointSlice.
    labels = {"endpointslice.kubernetes.io/skip-mirror": "true"}
    endpoints = {
        "apiVersion": "v1",
        "kind": "Endpoints",
        "metadata": _metadata(wanted, live_service, labels, {}),
        "subsets": [{"addresses": [{"ip": ip} for ip in addresses], "ports": [_PORT]}],
    }
    return [endpoint_slice, endpoints] if wanted.settings.keeps_endpoints else [endpoint_slice]


def cluster_of(live: Object) -> str | None:
    cluster_id: str | None = live["metadata"].get("annotations", {}).get(CLUSTER_ID)
    return cluster_id


def granted(live: Object | None, family: Family) -> list[str]:
    """The addresses of one family that the controller has given to a Service."""
    ingress = status_entries(live or {})
    addresses = (str(ip) for entry in ingress if (ip := as_ip(entry.get("ip", ""))))
    return [address for address in addresses if family_of(address) == family]


def _metadata(
    wanted: Wanted, owner: Object | None, labels: dict[str, str], annotations: dict[str, str]
) -> Object:
    identity = {CLUSTER_ID: wanted.cluster_id, CLUSTER_NAME: wanted.cluster_name}
    metadata: Object = {
        "name": wanted.name,
        "namespace": wanted.settings.namespace,
        "labels": {"app.kubernetes.io/managed-by": "lbforge", **labels},
        "annotations": annotations | identity,
    }
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [reference]
    return metadata
