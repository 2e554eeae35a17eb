"""Which software a cluster should run, and which ways of getting there are safe."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lbforge.config.model import ClusterConfig
from lbforge.config.releases import RELEASES, Versions, minor, versions_for
from lbforge.errors import RefusedError
from lbforge.plan.diff import Observed
from lbforge.services import apiserver, etcd, kube_proxy, kubelet
from lbforge.services.controllers import CONTROLLER_MANAGER, SCHEDULER

# How many minors each may lag behind the version that the API servers are about to run.
_ALLOWED_LAG = {
    apiserver.NAME: 1,
    CONTROLLER_MANAGER: 1,
    SCHEDULER: 1,
    kubelet.NAME: 3,
    kube_proxy.NAME: 3,
}
# Every member needs this patch before any moves on to the next minor.
_ETCD_GATEWAY_PATCH = {5: 32, 6: 11}


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.removeprefix("v").split(".")))


def choose_versions(config: ClusterConfig, pinned: Versions | None, *, refresh: bool) -> Versions:
    """The file's versions, else the pinned ones. `refresh` takes this lbforge's companions."""
    source, asked_etcd = config.images.source, config.services.etcd.version
    if pinned is None:
        return versions_for(config.kubernetes_version, source, asked_etcd)
    kubernetes = config.kubernetes_version or pinned.kubernetes
    # etcd changes its minor only when the file says so.
    etcd_version = asked_etcd or (_newest_patch(pinned.etcd, source) if refresh else pinned.etcd)
    if refresh or kubernetes != pinned.kubernetes:
        return versions_for(kubernetes, source, etcd_version)
    return replace(pinned, etcd=etcd_version)


def _newest_patch(version: str, source: str) -> str:
    known = {versions_for(f"v1.{release}.0", source).etcd for release in RELEASES}
    same_minor = (other for other in known if numbers(other)[:2] == numbers(version)[:2])
    return max([version, *same_minor], key=numbers)


def running_versions(observed: Mapping[str, Observed], process: str) -> dict[str, str]:
    found = {host: seen.version_of(process) for host, seen in observed.items()}
    return {host: version for host, version in found.items() if version}


def check_skew(
    config: ClusterConfig, target: str, observed: Mapping[str, Observed], last: str
) -> None:
    """`last` is the version that the state file names; it counts if no API server is left."""
    where = _setting(config, "kubernetes_version", config.system_images.kubernetes_version)
    for process, lag in _ALLOWED_LAG.items():
        running = running_versions(observed, process)
        if process == apiserver.NAME and not running:
            running = {"the cluster": last}
        for host, version in running.items():
            step = minor(target) - minor(version)
            if step < 0:
                raise RefusedError(
                    f"{host} runs {process} {version}; it cannot go back a minor to {target}",
                    hint=f"set {where} to {version} or newer",
                )
            if step > lag:
                raise RefusedError(
                    f"{host} runs {process} {version}; {target} would skip a minor",
                    hint=f"set {where} to a v1.{minor(version) + 1} release and upgrade to it",
                )


def etcd_path(config: ClusterConfig, target: str, running: Collection[str]) -> list[str]:
    """The versions that the members go through, ending with `target`."""
    if not running:
        return [target]
    oldest, newest = min(running, key=numbers), max(running, key=numbers)
    where = _setting(config, "services.etcd.version", config.system_images.etcd_version)
    (_, old_minor, old_patch), target_minor = numbers(oldest), numbers(target)[1]
    if target_minor < numbers(newest)[1]:
        raise RefusedError(
            f"{etcd.NAME} runs {newest} and cannot go back a minor to {target}",
            hint=f"set {where} to {newest} or newer",
        )
    if target_minor > old_minor + 1:
        raise RefusedError(
            f"{etcd.NAME} runs {oldest}; {target} would skip a minor",
            hint=f"set {where} to a 3.{old_minor + 1} release and upgrade to that first",
        )
    if target_minor > old_minor and old_patch < _ETCD_GATEWAY_PATCH.get(old_minor, 0):
        if config.system_images.etcd:
            raise RefusedError(
                f"{etcd.NAME} runs {oldest}, and needs 3.{old_minor}."
                f"{_ETCD_GATEWAY_PATCH[old_minor]} or a later patch on the way to {target}",
                hint=f"set {where} to such a release and upgrade to that first",
            )
        return [_newest_patch(oldest, "upstream"), target]
    return [target]


def _setting(config: ClusterConfig, key: str, tagged: str | None) -> str:
    """Where the file states a version."""
    if tagged:
        return f"the tags in system_images ({config.locate('system_images')}), and any {key},"
    return f"{key} ({config.locate(key)})"
