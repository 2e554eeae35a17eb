"""RKE's keys that lbforge does not honour, and what to do instead of each."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Unhonoured:
    instead: str
    # Lower-case values that ask for what lbforge does anyway. Blank, 0 and false always do.
    same: tuple[str, ...] = ()


def _each(keys: str, advice: Unhonoured) -> dict[str, Unhonoured]:
    return dict.fromkeys(keys.split(), advice)


def _add_on(what: str, *same: str) -> Unhonoured:
    return Unhonoured(f"remove it and list the manifest of {what} in addons_include", same)


TRUE = ("true", "yes", "on")
_WINDOWS = Unhonoured("remove it; lbforge runs Linux hosts only")
_IMAGES = Unhonoured("remove it; lbforge builds its own images, as set under `images`")
_OWN_DNS = Unhonoured("remove it, or set dns.provider to none and add your own DNS as an add-on")
_SERVICE = {
    "image": _IMAGES,
    **_each("win_extra_args win_extra_args_array win_extra_binds win_extra_env", _WINDOWS),
}

# By the mapping that holds them; list indexes are left out. A mapping that is named here and not
# in the model is judged key by key.
UNHONOURED: Mapping[str, Mapping[str, Unhonoured]] = {
    "": {
        "addon_job_timeout": Unhonoured("remove it; add-ons are applied with no Job"),
        "cloud_provider": _add_on("your cloud's external controller manager"),
        "private_registries": Unhonoured(
            "remove it; hosts need no registry, and pods can use imagePullSecrets"
        ),
        "restore": Unhonoured("remove it and use `lbforge etcd snapshot-restore`"),
        "system_images": _IMAGES,
        "win_prefix_path": _WINDOWS,
        "rotate_certificates": Unhonoured("remove it and run `lbforge cert rotate`"),
        "rotate_encryption_key": Unhonoured("remove it and run `lbforge encrypt rotate-key`"),
        **_each(
            "enable_cri_dockerd cri_dockerd_stream_server_address cri_dockerd_stream_server_port",
            Unhonoured("remove it; pods run under containerd, and `docker ps` will not list them"),
        ),
    },
    "nodes": {"nodeName": Unhonoured("use hostname_override")},
    "nodes.taints": {"timeAdded": Unhonoured("remove it")},
    "bastion_host": {"ignore_proxy_env_vars": Unhonoured("remove it", TRUE)},
    "authentication": {"options": Unhonoured("remove it; RKE does not read it either")},
    "authorization": _each("mode options", Unhonoured("remove it; RBAC is always on", ("rbac",))),
    "ingress": _each(
        "network_mode http_port https_port default_backend dns_policy options extra_envs "
        "extra_volumes extra_volume_mounts update_strategy "
        "default_http_backend_priority_class_name "
        "nginx_ingress_controller_priority_class_name",
        _add_on("an ingress controller", "none"),
    ),
    "monitoring": {
        "update_strategy": Unhonoured(
            "remove it; a new pod starts before an old one stops", ("none",)
        )
    },
    "network": {
        "options": Unhonoured("use network.backend, network.vxlan_port and network.mtu"),
        **_each(
            "node_selector tolerations update_strategy calico_network_provider "
            "canal_network_provider flannel_network_provider weave_network_provider "
            "aci_network_provider",
            Unhonoured("remove it, or set network.plugin to none and add the vendor's manifest"),
        ),
    },
    "dns": _each("options update_strategy nodelocal linear_autoscaler_params", _OWN_DNS),
    "services.etcd": {
        **_SERVICE,
        "creation": Unhonoured("use backup_config.interval_hours", ("12h",)),
        "retention": Unhonoured("use backup_config.retention, which is a count", ("72h",)),
        **_each("uid gid", Unhonoured("remove it; etcd runs as root")),
    },
    "services.etcd.backup_config": {
        "safe_timestamp": Unhonoured("remove it; no snapshot's name has a colon", TRUE),
    },
    "services.kube-api": {
        **_SERVICE,
        "pod_security_policy": Unhonoured(
            "use pod_security_configuration, and labels on namespaces"
        ),
    },
    "services.kube-controller": _SERVICE,
    "services.scheduler": _SERVICE,
    "services.kubelet": {
        **_SERVICE,
        "generate_serving_certificate": Unhonoured("remove it; every kubelet gets one", TRUE),
        "infra_container_image": _IMAGES,
    },
    "services.kubeproxy": _SERVICE,
}

_NO_POLICY = (
    "is not built in, and the built-in network does not enforce NetworkPolicy as it does. Choose "
    "`builtin` if you need no NetworkPolicy, or `none` with the vendor's manifest in addons_include"
)
_OTHER_NETWORK = "is not built in. Choose `builtin`, or `none` with its manifest in addons_include"

# Values that RKE takes for keys that lbforge does honour.
REFUSED_VALUES: Mapping[str, Mapping[str, str]] = {
    "network.plugin": {
        **dict.fromkeys(("canal", "calico", "weave", "aci"), _NO_POLICY),
        "flannel": _OTHER_NETWORK,
    },
    "ingress.provider": {
        "nginx": "is not built in. Choose `traefik`, or `none` with its manifest in addons_include"
    },
    "dns.provider": {"kube-dns": "is not built in. Choose `coredns`, or `none` and add your own"},
}


def blocks_in(path: str) -> list[str]:
    """The names of the mappings directly under `path` that the table has rows for."""
    return [
        name for parent, _, name in (p.rpartition(".") for p in UNHONOURED if p) if parent == path
    ]
