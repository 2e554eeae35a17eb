"""Whether `extra_binds` leaves lbforge's own mounts alone, and a flag's path leads anywhere."""

import re
from pathlib import PurePosixPath

from lbforge.config.container_paths import ETCD_DATA, FILES
from lbforge.config.flags.rule import Site
from lbforge.config.flags.table import AUDIT_PATH, MOUNTS
from lbforge.config.model import ClusterConfig
from lbforge.config.parse.documents import Key
from lbforge.config.parse.invalid import unless_invalid, valid_items
from lbforge.config.parse.problems import Fault, Problems
from lbforge.config.paths import PROGRAMS as PROGRAMS_ON_HOST
from lbforge.config.paths import RUNTIME, HostPaths
from lbforge.config.sections.services import PROGRAMS, audit
from lbforge.config.sections.services.service import Bind, plain_path

RKE_DIRECTORY = "/etc/kubernetes"
_PROGRAMS = PurePosixPath("/usr/local/bin")
# Where RKE's kubelet saw these directories of the host.
_RKE_HOST = re.compile(r"/host(/(etc|usr|dev)(/.*)?)")


def is_input(flag: str) -> bool:
    return not flag.endswith(("-dir", "-path", "-outputs"))


def path_on_host(path: str, binds: list[Bind]) -> str:
    """Of what a kubelet in a container with these mounts, and RKE's, would have at `path`."""
    above = [bind for bind in binds if PurePosixPath(path).is_relative_to(bind.place)]
    if nearest := max(above, key=lambda bind: len(bind.place.parts), default=None):
        if plain_path(nearest.source) == nearest.place:
            return path
        return str(nearest.source / PurePosixPath(path).relative_to(nearest.place))
    return found[1] if (found := _RKE_HOST.fullmatch(path)) else path


@unless_invalid()
def check_reachable(site: Site, key: Key, flag: str, value: str, problems: Problems) -> None:
    if not value.startswith("/") or problems.is_faulty(key):
        return
    if site.name == "kubelet":
        if (path := path_on_host(value, list(site.service.extra_binds))) != value:
            problems.error(key, f"the kubelet sees the host's own paths; write {path}")
        return
    is_own_image = not site.config.system_images.key_of(PROGRAMS[site.name])
    for path in value.split(",") if is_own_image and is_input(flag) else ():
        if path.startswith(f"{RKE_DIRECTORY}/") and not site.service.mounts(path):
            problems.error(key, f"unlike RKE, lbforge does not mount {path}; add it to extra_binds")
            return


def check_mounts(site: Site, problems: Problems) -> None:
    for key, bind in valid_items(("services", site.name, "extra_binds"), site.service.extra_binds):
        with unless_invalid():
            if site.name == "kubelet":
                if plain_path(bind.source) != bind.place:
                    problems.warn(key, "has no effect: the kubelet sees the host's own paths")
            elif reason := _conflict(site, bind):
                problems.error(key, reason, Fault.REFUSED)


@unless_invalid()
def check_audit_log(config: ClusterConfig, problems: Problems) -> None:
    api, paths = config.services.kube_api, HostPaths(str(config.prefix_path))
    path = api.audit_log.configuration.path
    if not api.audit_log.enabled or path == audit.STANDARD_OUTPUT or api.mounts(path):
        return
    erased = [paths.files, f"{paths.etcd}/member", paths.kubelet, paths.containerd]
    if paths.prefix == "/":
        erased += [PROGRAMS_ON_HOST, RUNTIME]
    for own in erased:
        if PurePosixPath(paths.prefix, path[1:]).is_relative_to(own):
            message = f"{own} is lbforge's own, and is erased with the log in it"
            advice = f"choose another directory, such as {audit.DIRECTORY}"
            problems.error(AUDIT_PATH, f"{message}; {advice}", Fault.REFUSED)


def _conflict(site: Site, bind: Bind) -> str | None:
    paths = HostPaths(str(site.config.prefix_path))
    source, place = plain_path(bind.source), bind.place
    if _PROGRAMS.is_relative_to(place):
        return f"it would hide the program in {_PROGRAMS}; mount only what you need"
    for own in map(PurePosixPath, MOUNTS[site.name]):
        if place.is_relative_to(own):
            return f"lbforge keeps its own files in {own}; choose another path in the container"
        # Docker cannot make a mount point in a read-only mount.
        if not (own.is_relative_to(place) and "ro" in bind.options):
            continue
        if (str(own), str(source / own.relative_to(place))) != (FILES, paths.files):
            return f"lbforge mounts {own} inside it; mount only what you need"
    if site.name == "etcd":
        is_usual = (str(source), str(place)) == (paths.etcd, ETCD_DATA) and "ro" not in bind.options
        if (str(place) == ETCD_DATA and not is_usual) or place.is_relative_to(
            f"{ETCD_DATA}/member"
        ):
            return f"lbforge keeps etcd's data in {paths.etcd}; mount the disk there on the hosts"
    if site.name == "kube-api" and str(place) == audit.DIRECTORY:
        path = site.config.services.kube_api.audit_log.configuration.path
        if path != audit.STANDARD_OUTPUT and not site.service.mounts(path):
            return "lbforge mounts the directory of audit_log.configuration.path there; keep one"
    return None
