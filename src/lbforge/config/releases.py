"""The Kubernetes releases that lbforge knows: their companions and their differences, as data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from lbforge.errors import InputError

DEFAULT_KUBERNETES = "v1.34.3"
# From every source and for every Kubernetes. The state pins it through its image's tag.
TRAEFIK = "3.7.1"


@dataclass(frozen=True)
class Versions:
    kubernetes: str
    etcd: str
    coredns: str
    containerd: str
    runc: str
    cni: str


@dataclass(frozen=True)
class Release:
    """One Kubernetes minor."""

    etcd: str
    coredns: str
    containerd: str
    runc: str
    cni: str
    authentication_config_api: str
    fails_on_cgroup_v1: bool
    # By program name. Cumulative: it holds what earlier minors removed too.
    removed_flags: Mapping[str, frozenset[str]]


_V1BETA1 = "apiserver.config.k8s.io/v1beta1"
_V1 = "apiserver.config.k8s.io/v1"

# For each program, the flags that it refuses from a minor on.
_FLAG_REMOVALS: Mapping[str, Mapping[int, str]] = {
    "kube-apiserver": {33: "cloud-config cloud-provider"},
    "kube-controller-manager": {37: "concurrent-service-syncs"},
    "kube-scheduler": {},
    "kubelet": {
        # Gone before the oldest release here, but common in RKE files.
        24: "cni-bin-dir cni-conf-dir network-plugin",
        27: "container-runtime",
        34: "cloud-config register-schedulable",
        35: "pod-infra-container-image",
        37: (
            "application-metrics-count-limit boot-id-file container-hints containerd "
            "containerd-namespace enable-load-reader event-storage-age-limit "
            "event-storage-event-limit global-housekeeping-interval log-cadvisor-usage "
            "machine-id-file storage-driver-buffer-duration storage-driver-db storage-driver-host "
            "storage-driver-password storage-driver-secure storage-driver-table storage-driver-user"
        ),
    },
    "kube-proxy": {},
}

# minor: etcd, CoreDNS, containerd, runc, CNI plugins, AuthenticationConfiguration, needs cgroup v2
_TABLE = {
    32: ("3.5.33", "1.11.3", "2.3.4", "1.4.3", "1.9.1", _V1BETA1, False),
    33: ("3.5.33", "1.12.0", "2.3.4", "1.4.3", "1.9.1", _V1BETA1, False),
    34: ("3.6.14", "1.12.1", "2.3.4", "1.4.3", "1.9.1", _V1, False),
    35: ("3.6.14", "1.13.1", "2.3.4", "1.4.3", "1.9.1", _V1, True),
    36: ("3.6.14", "1.14.2", "2.3.4", "1.4.3", "1.9.1", _V1, True),
    37: ("3.7.1", "1.14.6", "2.3.4", "1.4.3", "1.9.1", _V1, True),
}


def _removed_by(release: int) -> dict[str, frozenset[str]]:
    return {
        program: frozenset(
            flag for since, flags in removals.items() if since <= release for flag in flags.split()
        )
        for program, removals in _FLAG_REMOVALS.items()
    }


RELEASES: Mapping[int, Release] = {
    release: Release(*row, _removed_by(release)) for release, row in _TABLE.items()
}
SUPPORTED = f"1.{min(RELEASES)} to 1.{max(RELEASES)}"
ETCD_MINORS = ("3.5", "3.6", "3.7")

# conda-forge and Debian 13 have one version of each companion, whatever the Kubernetes version.
_PACKAGED = Versions(DEFAULT_KUBERNETES, "3.5.16", "1.8.4", "1.7.24", "1.1.15", "1.1.1")

TESTED = tuple(
    replace(_PACKAGED, kubernetes=kubernetes) for kubernetes in ("v1.32.3", "v1.33.4", "v1.34.3")
)


def minor(kubernetes: str) -> int:
    match = re.fullmatch(r"v?1\.(\d+)\.\d+", kubernetes)
    if not match:
        raise InputError(f"{kubernetes!r} is not a Kubernetes version such as {DEFAULT_KUBERNETES}")
    return int(match[1])


def traits_of(kubernetes: str) -> Release:
    release = RELEASES.get(minor(kubernetes))
    if release is None:
        raise InputError(f"Kubernetes {kubernetes} is not supported; lbforge runs {SUPPORTED}")
    return release


def versions_for(kubernetes: str | None, source: str, etcd: str | None = None) -> Versions:
    """The whole combination for a Kubernetes version, with binaries from `source`."""
    kubernetes = "v" + (kubernetes or DEFAULT_KUBERNETES).removeprefix("v")
    release = traits_of(kubernetes)
    row = _PACKAGED if source == "conda-forge" else release
    return Versions(kubernetes, etcd or row.etcd, row.coredns, row.containerd, row.runc, row.cni)


def untested_notice(versions: Versions) -> str | None:
    """What to tell the user when lbforge has never been run with this whole combination."""
    if versions in TESTED:
        return None
    companions = (
        f"etcd {versions.etcd}, CoreDNS {versions.coredns}, containerd {versions.containerd}, "
        f"runc {versions.runc} and CNI plugins {versions.cni}"
    )
    if any(tested.kubernetes == versions.kubernetes for tested in TESTED):
        gap = f"lbforge has been run with Kubernetes {versions.kubernetes}, but not together with"
    else:
        gap = f"lbforge has not been run with Kubernetes {versions.kubernetes}, here with"
    return f"untested combination: {gap} {companions}; try it on spare hosts first"


def etcd_flags(etcd_version: str) -> dict[str, str]:
    """The start-up corruption check and watch progress reports, as this etcd spells them."""
    if etcd_version.startswith("3.5."):
        return {
            "experimental-initial-corrupt-check": "true",
            "experimental-watch-progress-notify-interval": "5s",
        }
    return {"feature-gates": "InitialCorruptCheck=true", "watch-progress-notify-interval": "5s"}


def etcd_takes(etcd_version: str, flag: str) -> bool:
    """False for a flag that this etcd is known to refuse."""
    if etcd_version.startswith("3.5."):
        return True
    if flag.startswith("experimental-"):
        return etcd_version.startswith("3.6.")
    return flag != "enable-v2"
