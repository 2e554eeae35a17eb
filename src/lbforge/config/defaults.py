"""Defaults that depend on other keys."""

from typing import TypeVar

from lbforge.config.model import ClusterConfig, Services, SshTarget
from lbforge.config.sections.ranges import ranges_of

_Target = TypeVar("_Target", bound=SshTarget)
_RANGE = "service_cluster_ip_range"


def with_derived_defaults(config: ClusterConfig) -> ClusterConfig:
    bastion, tags = config.bastion_host, config.system_images
    etcd = tags.etcd_version or config.services.etcd.version or config.images.versions.etcd
    return config.model_copy(
        update={
            "nodes": tuple(_inherit_ssh(node, config) for node in config.nodes),
            "bastion_host": bastion and _inherit_ssh(bastion, config),
            "kubernetes_version": tags.kubernetes_version or config.kubernetes_version,
            "services": _share_service_range(_with_etcd_version(config.services, etcd)),
        }
    )


def _inherit_ssh(target: _Target, config: ClusterConfig) -> _Target:
    update: dict[str, object] = {"ssh_agent_auth": target.ssh_agent_auth or config.ssh_agent_auth}
    # A certificate is for one key, so a host with a key of its own inherits neither.
    if not target.ssh_key and target.ssh_key_path in (None, config.ssh_key_path):
        update["ssh_key_path"] = config.ssh_key_path
        if not (target.ssh_cert or target.ssh_cert_path):
            update["ssh_cert_path"] = config.ssh_cert_path
    return target.model_copy(update=update)


def _with_etcd_version(services: Services, version: str | None) -> Services:
    if version is None:
        return services
    etcd = services.etcd.model_copy(update={"version": version})
    return services.model_copy(update={"etcd": etcd})


def _share_service_range(services: Services) -> Services:
    api, controller, kubelet = services.kube_api, services.kube_controller, services.kubelet
    cidr = (api if _RANGE in api.model_fields_set else controller).service_cluster_ip_range
    if "cluster_dns_server" not in kubelet.model_fields_set:
        kubelet = kubelet.model_copy(update={"cluster_dns_server": str(ranges_of(cidr).ipv4[10])})
    return services.model_copy(
        update={
            "kube_api": api.model_copy(update={_RANGE: cidr}),
            "kube_controller": controller.model_copy(update={_RANGE: cidr}),
            "kubelet": kubelet,
        }
    )
