"""A Docker engine for building images: the one part of the lab that reaches the package mirror."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker

from lbforge.cache import cache_dir
from lbforge.lab.cgroups import Cgroup, name_for
from lbforge.lab.machine import Machine
from lbforge.lab.software.debian import SUITE, base_tarball, machine_tree
from lbforge.lab.system import eventually, locked, require_root, write_file
from lbforge.progress import Progress

BASE_REPOSITORY = "lbforge-lab/debian"
BASE_IMAGE = f"{BASE_REPOSITORY}:{SUITE}"


@dataclass(frozen=True)
class Builder:
    """Has no bridge: builds and containers must use the host network."""

    api: docker.APIClient
    url: str


@contextmanager
def lab_builder(progress: Progress | None = None) -> Iterator[Builder]:
    """Run the builder, with the base image loaded. A second caller waits for the first."""
    progress = progress or Progress()
    require_root()
    tree, base = machine_tree(progress), base_tarball(progress)
    home = _home()
    home.mkdir(exist_ok=True)
    if not sweep_builder():
        progress.note("waiting for another command to finish with the lab's image builder")
    with locked(home):
        Cgroup.find(name_for(home)).destroy()
        cgroup = Cgroup.parent_for_labs().child(name_for(home))
        machine = Machine("builder", home / "machine", cgroup)
        if machine.installed_from() != tree:
            machine.install(tree, {})
        machine.console.unlink(missing_ok=True)
        for name in ("etc/resolv.conf", "etc/hosts"):
            write_file(machine.root / name, Path("/", name).read_bytes())
        try:
            with machine.booted("builder.sh", plug_in=None) as init:
                # A path through /proc fits a socket address however long the cache's path is.
                url = f"unix:///proc/{init.pid}/root/run/docker.sock"
                with docker.APIClient(url, timeout=600) as api:
                    _load_base(api, base)
                    yield Builder(api, url)
        finally:
            eventually(lambda: not machine.init(), 15)
            cgroup.destroy()


def sweep_builder() -> bool:
    """Remove the cgroup that a killed command's builder left. False if the builder is in use."""
    home = _home()
    if not home.exists():
        return True
    with locked(home, wait=False) as idle:
        if idle:
            Cgroup.find(name_for(home)).destroy()
        return idle


def _home() -> Path:
    return (cache_dir() / "lab" / "builder").resolve()


def _load_base(api: docker.APIClient, tarball: Path) -> None:
    recipe = tarball.parent.name
    if not api.images(f"{BASE_REPOSITORY}:{recipe}"):
        api.import_image_from_file(
            str(tarball), repository=BASE_REPOSITORY, tag=recipe, changes=['CMD ["bash"]']
        )
    api.tag(f"{BASE_REPOSITORY}:{recipe}", BASE_REPOSITORY, SUITE)
