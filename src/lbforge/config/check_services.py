"""Checks of the flags, mounts and variables that a file adds to the services."""

from collections.abc import Mapping

from lbforge.config import etcd_flags, releases
from lbforge.config.check_ranges import (
    DNS_SERVER,
    POD_RANGE,
    SERVICE_RANGE,
    pod_range,
    service_range,
)
from lbforge.config.model import Kubelet
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.draft import Draft
from lbforge.config.parse.problems import key_text
from lbforge.config.sections.system_images import etcd_tag
from lbforge.config.sections.versions import etcd_key, source_of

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


def check_services(draft: Draft) -> None:
    kubernetes = draft.read(("kubernetes_version",), values.kubernetes_version)
    for service, program in PROGRAMS.items():
        at = ("services", service)
        keys = draft.names((*at, "extra_args")) + draft.names((*at, "extra_args_array"))
        flags = {key: values.flag_name(str(key[-1])) for key in keys}
        draft.unique("the flag", list(flags.items()))
        for key, flag in flags.items():
            owner = OWNED[service].get(flag)
            if owner and not _agrees(draft, key, owner):
                message = f"set {key_text(owner)} instead, so that the whole cluster agrees"
                draft.problems.error(key, message)
            _check_still_exists(draft, key, program, flag, kubernetes)
        if program == "etcd" and flags:
            _check_etcd_flags(draft, flags, kubernetes)
        variables = draft.items((*at, "extra_env"))
        draft.unique("the variable", [(key, draft.read(key, _variable)) for key in variables])
        binds = draft.items((*at, "extra_binds"))
        draft.unique("the mount point", [(key, draft.read(key, _mount_point)) for key in binds])
        for key in binds if program == "kubelet" else ():
            if draft.read(key, _moves_path):
                draft.problems.warn(key, "has no effect: the kubelet sees the host's own paths")


def _agrees(draft: Draft, flag: Key, owner: Key) -> bool:
    settled: dict[Key, object] = {
        POD_RANGE: pod_range(draft),
        SERVICE_RANGE: service_range(draft),
        DOMAIN: draft.read(DOMAIN, values.dns_name, Kubelet().cluster_domain),
    }
    return owner in settled and draft.raw(flag) == str(settled[owner])


def _check_still_exists(
    draft: Draft, key: Key, program: str, flag: str, kubernetes: str | None
) -> None:
    version = kubernetes or releases.DEFAULT_KUBERNETES
    if flag in releases.traits_of(version).removed_flags.get(program, ()):
        # With no version in the file, an existing cluster may be pinned to an older one.
        report = draft.problems.error if kubernetes else draft.problems.warn
        report(key, f"{program} {version} no longer has this flag; remove it")


def _check_etcd_flags(draft: Draft, flags: Mapping[Key, str], kubernetes: str | None) -> None:
    stated = draft.read(etcd_key(draft), values.etcd_version) or etcd_tag(draft)
    # Any patch has the same etcd, and a bare minor may be one that the source lacks.
    usual = releases.versions_for(kubernetes and f"{releases.line(kubernetes)}.0", source_of(draft))
    # With no version in the file, an existing cluster may be pinned to any. `up` knows which.
    possible = [stated] if stated else releases.ETCD_MINORS
    given = {flag: _text(draft.raw(key)) for key, flag in flags.items()}
    for key, flag in flags.items():
        if reason := etcd_flags.refusal(stated or usual.etcd, flag, given):
            certain = all(etcd_flags.refusal(version, flag, given) for version in possible)
            (draft.problems.error if certain else draft.problems.warn)(key, reason)
        elif not etcd_flags.is_known(flag):
            draft.problems.warn(key, "no etcd that lbforge knows has this flag; check its spelling")


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _variable(entry: str) -> str:
    return entry.partition("=")[0].strip()


def _moves_path(bind: str) -> bool:
    return bind.strip().split(":")[0].rstrip("/") != _mount_point(bind)


def _mount_point(bind: str) -> str:
    return bind.strip().split(":")[1].rstrip("/")
