"""Flags in `extra_args` that `validate` lets pass, but that would keep a service from starting."""

import re

from lbforge.config import etcd_flags, releases
from lbforge.config.parse.documents import Key
from lbforge.config.parse.problems import key_text
from lbforge.config.rke.conversion import Conversion
from lbforge.config.sections.services import (
    DNS_SERVER,
    DOMAIN,
    OWNED,
    POD_RANGE,
    PROGRAMS,
    SERVICE_RANGE,
)

_KLOG = "alsologtostderr log-dir log-file log-file-max-size logtostderr stderrthreshold"
# These three tables hold what is common in old files and was gone by Kubernetes 1.32.
_OLD_FLAGS = {
    "kube-apiserver": f"{_KLOG} basic-auth-file enable-swagger-ui insecure-bind-address "
    "insecure-port experimental-encryption-provider-config kubelet-https repair-malformed-updates "
    "service-account-api-audiences target-ram-mb",
    "kube-controller-manager": f"{_KLOG} address deleting-pods-qps enable-taint-manager "
    "experimental-cluster-signing-duration horizontal-pod-autoscaler-downscale-delay "
    "horizontal-pod-autoscaler-upscale-delay horizontal-pod-autoscaler-use-rest-clients "
    "pod-eviction-timeout port",
    "kube-scheduler": f"{_KLOG} address algorithm-provider policy-config-file "
    "policy-configmap port",
    "kubelet": f"{_KLOG} allow-privileged azure-container-registry-config cadvisor-port "
    "docker-endpoint dynamic-config-dir image-pull-progress-deadline iptables-drop-bit "
    "iptables-masquerade-bit keep-terminated-pod-volumes network-plugin-mtu non-masquerade-cidr "
    "seccomp-profile-root",
    "kube-proxy": f"{_KLOG} cleanup-ipvs resource-container udp-timeout",
}
_OLD_GATES = (
    "BlockVolume CSIBlockVolume CSIDriverRegistry CSIInlineVolume CSIMigration CSINodeInfo "
    "CSIPersistentVolume DevicePlugins DynamicKubeletConfig EndpointSlice EphemeralContainers "
    "ExpandCSIVolumes ExpandInUsePersistentVolumes ExpandPersistentVolumes IPv6DualStack "
    "KubeletPluginsWatcher MountPropagation PodSecurity PodShareProcessNamespace RemoveSelfLink "
    "RotateKubeletClientCertificate SCTPSupport ServiceTopology SupportIPVSProxyMode "
    "TTLAfterFinished TaintBasedEvictions VolumeSnapshotDataSource"
)
_OLD_PLUGINS = (
    "DenyEscalatingExec DenyExecOnPrivileged Initializers PersistentVolumeLabel PodPreset "
    "PodSecurityPolicy SecurityContextDeny"
)
_OLD_ITEMS = {
    "feature-gates": _OLD_GATES,
    "enable-admission-plugins": _OLD_PLUGINS,
    "disable-admission-plugins": _OLD_PLUGINS,
}
_RKE_DIRECTORY = "/etc/kubernetes"
_RKE_FILE = re.compile(rf"{_RKE_DIRECTORY}/(ssl/kube(cfg)?-[\w.-]+|cloud-config)")


def convert_flags(conversion: Conversion, versions: releases.Versions) -> None:
    for service, program in PROGRAMS.items():
        for key in conversion.names(("services", service, "extra_args_array")):
            _convert_repeated(conversion, key, program, versions)
        for key in conversion.names(("services", service, "extra_args")):
            flag = _flag_of(key)
            owner = OWNED[service].get(flag)
            if reason := _why_not(program, flag, conversion.text(key), versions):
                conversion.remove(key, f"removed; {reason}")
            elif owner in (POD_RANGE, SERVICE_RANGE, DNS_SERVER, DOMAIN):
                # In RKE the flag won over the key.
                conversion.set(owner, conversion.get(key))
                conversion.remove(key, f"moved to {key_text(owner)}")
                conversion.moved[owner] = conversion.changes[-1]
            elif flag in _OLD_ITEMS and program != "etcd":
                _drop_old_items(conversion, key, conversion.text(key), _OLD_ITEMS[flag].split())
            elif conversion.text(key).startswith(f"{_RKE_DIRECTORY}/") and program != "kubelet":
                conversion.notes.append(
                    f"{key_text(key)}: RKE mounted {_RKE_DIRECTORY} in every container; "
                    "here extra_binds must mount this file."
                )


def _convert_repeated(
    conversion: Conversion, key: Key, program: str, versions: releases.Versions
) -> None:
    flag, given = _flag_of(key), conversion.get(key)
    texts = [str(item) for item in given] if isinstance(given, list) else [conversion.text(key)]
    if reason := next(filter(None, (_why_not(program, flag, t, versions) for t in texts)), None):
        conversion.remove(key, f"removed; {reason}")
    elif flag in _OLD_ITEMS and program != "etcd":
        # These flags add up when repeated, so one list means the same.
        _drop_old_items(conversion, key, ",".join(texts), _OLD_ITEMS[flag].split())


def _flag_of(key: Key) -> str:
    return str(key[-1]).strip().lstrip("-").replace("_", "-")


def _why_not(program: str, flag: str, value: str, versions: releases.Versions) -> str | None:
    if _RKE_FILE.fullmatch(value):
        return "it names a file that RKE wrote, and lbforge passes its own"
    if program == "etcd":
        return etcd_flags.refusal(versions.etcd, flag, {flag: value})
    if flag in _OLD_FLAGS[program].split():
        return f"{program} {versions.kubernetes} no longer has this flag"
    if flag == "cloud-provider" and value not in ("", "external"):
        return "Kubernetes no longer has in-tree cloud providers"
    if flag == "container-runtime-endpoint" and "docker" in value:
        return "pods run under lbforge's containerd"
    return None


def _drop_old_items(conversion: Conversion, key: Key, listed: str, old: list[str]) -> None:
    items = {item.partition("=")[0].strip(): item.strip() for item in listed.split(",")}
    gone = ", ".join(name for name in items if name in old)
    kept = ",".join(item for name, item in items.items() if name not in old)
    if gone and kept:
        conversion.set(key, kept, f"dropped {gone}, which Kubernetes no longer has")
    elif gone:
        conversion.remove(key, f"removed; Kubernetes no longer has {gone}")
    if kept and "gates" in str(key[-1]):
        conversion.notes.append(
            f"{key_text(key)}: check these; a gate that is gone stops the service."
        )
