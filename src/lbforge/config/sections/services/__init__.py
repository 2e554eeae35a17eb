"""The `services` block. A service with many keys of its own has a module of its own."""

from collections.abc import Mapping
from ipaddress import IPv4Address
from typing import Annotated, Self

from pydantic import Field

from lbforge.config import releases
from lbforge.config.parse import fields as f
from lbforge.config.parse.documents import Key
from lbforge.config.parse.fields import OffIsUnset
from lbforge.config.parse.invalid import if_valid, unless_invalid, valid_items
from lbforge.config.parse.problems import Problems, key_text
from lbforge.config.parse.section import Section
from lbforge.config.sections.ranges import (
    DEFAULT_POD_RANGES,
    DEFAULT_SERVICE_RANGES,
    IpNetwork,
    Ranges,
    ServiceRanges,
    labelled,
)
from lbforge.config.sections.services.etcd import Etcd
from lbforge.config.sections.services.kube_api import KubeApi
from lbforge.config.sections.services.service import Service, check_extras, given_flags
from lbforge.config.sections.system_images import SystemImage

POD_RANGE = ("services", "kube-controller", "cluster_cidr")
SERVICE_RANGE = ("services", "kube-api", "service_cluster_ip_range")
SERVICE_RANGE_TWIN = ("services", "kube-controller", "service_cluster_ip_range")
DNS_SERVER = ("services", "kubelet", "cluster_dns_server")
PROGRAMS = {
    "etcd": "etcd",
    "kube-api": "kube-apiserver",
    "kube-controller": "kube-controller-manager",
    "scheduler": "kube-scheduler",
    "kubelet": "kubelet",
    "kubeproxy": "kube-proxy",
}
DOMAIN = ("services", "kubelet", "cluster_domain")
_PREFIX = ("prefix_path",)
_NAME = ("nodes", "hostname_override")
_ADDRESS = ("nodes", "internal_address")

# Flags that other parts of the cluster must agree with, and the key that sets them everywhere.
OWNED: Mapping[str, Mapping[str, Key]] = {
    "etcd": {
        "data-dir": _PREFIX,
        "name": _NAME,
        "initial-cluster": ("nodes", "role"),
        "initial-advertise-peer-urls": _ADDRESS,
        "advertise-client-urls": _ADDRESS,
    },
    "kube-api": {"service-cluster-ip-range": SERVICE_RANGE, "advertise-address": _ADDRESS},
    "kube-controller": {"service-cluster-ip-range": SERVICE_RANGE, "cluster-cidr": POD_RANGE},
    "scheduler": {},
    "kubelet": {
        "cluster-domain": DOMAIN,
        "cluster-dns": DNS_SERVER,
        "root-dir": _PREFIX,
        "hostname-override": _NAME,
        "node-ip": _ADDRESS,
    },
    "kubeproxy": {"cluster-cidr": POD_RANGE, "hostname-override": _NAME},
}


class KubeController(Service):
    cluster_cidr: Ranges = DEFAULT_POD_RANGES
    """Addresses for pods: `IPV4[,IPV6]`, a /24 and a /64 a node. Fixed once the cluster exists."""
    service_cluster_ip_range: ServiceRanges = DEFAULT_SERVICE_RANGES
    """The same setting as under `kube-api`; either key sets both."""


class Kubelet(Service):
    cluster_domain: f.DnsName = "cluster.local"
    """The cluster's DNS domain. Fixed once the cluster exists."""
    cluster_dns_server: f.Ipv4 = IPv4Address("10.43.0.10")
    """The DNS Service's address. Unless set, it is the 10th address of the Service range."""
    fail_swap_on: bool = False
    """Refuse to start on a host with swap."""
    infra_container_image: Annotated[SystemImage | None, OffIsUnset] = None
    """The same as `system_images.pod_infra_container`, over which it wins."""


class Services(Section):
    etcd: Etcd = Etcd()
    kube_api: KubeApi = Field(default=KubeApi(), alias="kube-api")
    kube_controller: KubeController = Field(default=KubeController(), alias="kube-controller")
    scheduler: Service = Service()
    kubelet: Kubelet = Kubelet()
    kubeproxy: Service = Service()

    def with_shared_settings(self, etcd_version: str | None) -> Self:
        """With each setting that has two keys under both, and the DNS address that follows."""
        _, ranges = service_ranges(self)
        shared = {"service_cluster_ip_range": ranges}
        update: dict[str, Service] = {
            "kube_api": self.kube_api.model_copy(update=shared),
            "kube_controller": self.kube_controller.model_copy(update=shared),
        }
        if "cluster_dns_server" not in self.kubelet.model_fields_set:
            dns = {"cluster_dns_server": ranges.ipv4[10]}
            update["kubelet"] = self.kubelet.model_copy(update=dns)
        if etcd_version:
            update["etcd"] = self.etcd.model_copy(update={"version": etcd_version})
        return self.model_copy(update=update)


def service_ranges(services: Services) -> tuple[Key, Ranges]:
    """The one of their two keys that the file uses, and its value."""
    api, controller = services.kube_api, services.kube_controller
    with unless_invalid():
        name = SERVICE_RANGE[-1]
        if name not in api.model_fields_set and name in controller.model_fields_set:
            return SERVICE_RANGE_TWIN, controller.service_cluster_ip_range
    return SERVICE_RANGE, api.service_cluster_ip_range


def cluster_ranges(services: Services) -> list[tuple[str, IpNetwork]]:
    """The valid ones, each after the words for it in a message."""
    _, ranges = service_ranges(services)
    return labelled(if_valid(services.kube_controller.cluster_cidr), if_valid(ranges))


def check_services(services: Services, kubernetes: str | None, problems: Problems) -> None:
    for field_name, info in Services.model_fields.items():
        name, service = info.alias or field_name, getattr(services, field_name)
        check_extras(("services", name), service, problems)
        for key, flag, value in given_flags(("services", name), service, problems):
            if owner := OWNED[name].get(flag):
                _check_agrees(services, key, value, owner, problems)
            _check_still_exists(key, PROGRAMS[name], flag, kubernetes, problems)
    binds = ("services", "kubelet", "extra_binds")
    for key, bind in valid_items(binds, services.kubelet.extra_binds):
        if bind.source.rstrip("/") != bind.target.rstrip("/"):
            problems.warn(key, "has no effect: the kubelet sees the host's own paths")


@unless_invalid()
def _check_agrees(services: Services, key: Key, value: str, owner: Key, problems: Problems) -> None:
    settled: dict[Key, object] = {
        POD_RANGE: services.kube_controller.cluster_cidr,
        SERVICE_RANGE: service_ranges(services)[1],
        DOMAIN: services.kubelet.cluster_domain,
    }
    if owner not in settled or value != str(settled[owner]):
        problems.error(key, f"set {key_text(owner)} instead, so that the whole cluster agrees")


def _check_still_exists(
    key: Key, program: str, flag: str, kubernetes: str | None, problems: Problems
) -> None:
    version = kubernetes or releases.DEFAULT_KUBERNETES
    if flag in releases.traits_of(version).removed_flags.get(program, ()):
        # With no version in the file, an existing cluster may be pinned to an older one.
        report = problems.error if kubernetes else problems.warn
        report(key, f"{program} {version} no longer has this flag; remove it")
