"""Getting images onto hosts."""

from collections.abc import Collection, Mapping

from lbforge.config.releases import Versions
from lbforge.hosts import containers
from lbforge.hosts.host import Host
from lbforge.images.supply import Engine, ensure_images
from lbforge.operations.run import Run
from lbforge.operations.session import Session
from lbforge.parallel import run_each
from lbforge.plan.diff import Change

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def engines_of(session: Session) -> dict[str, Engine]:
    def describe(host: Host) -> Engine:
        arch = ARCHITECTURES[host.info["Architecture"]]
        return Engine(host.name, host.docker, arch, containers.image_tags(host))

    hosts = [h for h in session.fleet.hosts.values() if h.info["Architecture"] in ARCHITECTURES]
    return {engine.name: engine for engine in run_each(describe, hosts)}


def deliver(session: Session, versions: Versions, needed: Mapping[str, Collection[str]]) -> None:
    if not any(needed.values()):
        return
    engines = engines_of(session)
    lacking = {name: set(images) - engines[name].images for name, images in needed.items()}
    if any(lacking.values()):
        session.progress.phase("Delivering images")
        ensure_images(lacking, engines, versions, session.config.images, session.progress)


def deliver_for(run: Run, changes: Collection[Change]) -> None:
    needed: dict[str, set[str]] = {}
    for change in changes:
        needed.setdefault(change.host, set()).add(change.process.image)
    deliver(run.session, run.cluster.versions, needed)
