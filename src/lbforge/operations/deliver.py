"""Getting images onto hosts."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lbforge.config.image_names import image_name
from lbforge.config.model import Role
from lbforge.config.registries import default_registry
from lbforge.config.releases import Versions
from lbforge.errors import LbforgeError
from lbforge.hosts import containers
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.images import engine, peers, pulls
from lbforge.images.spread import Neighbours
from lbforge.images.supply import Engine, ensure_images
from lbforge.operations.run import Run
from lbforge.operations.session import Session
from lbforge.operations.target import node_ip
from lbforge.parallel import attempt_each, run_each
from lbforge.plan.diff import Change
from lbforge.services.system_images import version_commands

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

Needs = Mapping[str, Collection[str]]
"""References by host."""


def engines_of(session: Session) -> dict[str, Engine]:
    def describe(host: Host) -> Engine:
        arch = ARCHITECTURES[host.info["Architecture"]]
        return Engine(host.name, host.docker, arch, containers.image_tags(host))

    hosts = [h for h in session.fleet.hosts.values() if h.info["Architecture"] in ARCHITECTURES]
    return {engine.name: engine for engine in run_each(describe, hosts)}


def deliver(session: Session, versions: Versions, needed: Needs) -> None:
    if not any(needed.values()):
        return
    engines, named = engines_of(session), set(session.config.system_images.for_hosts.values())
    theirs = {name: named & {*images} for name, images in needed.items()}
    ours = {name: {*images} - named - engines[name].images for name, images in needed.items()}

    def absent(name: str) -> set[str]:
        # Docker lists an image under another spelling of its name.
        return {image for image in theirs[name] if not engine.has_image(engines[name], image)}

    lacking = dict(zip(theirs, run_each(absent, theirs), strict=True))
    if any(ours.values()) or any(lacking.values()):
        session.progress.phase("Delivering images")
        bundled = _pull_named(session, engines, lacking)
        engines = pull_ours(session, engines, ours)
        rest = {name: (ours[name] - engines[name].images) | bundled[name] for name in needed}
        send(session, versions, engines, rest)
    _check_named(session, versions, engines, theirs)


def deliver_for(run: Run, changes: Collection[Change]) -> None:
    needed: dict[str, set[str]] = {}
    for change in changes:
        needed.setdefault(change.host, set()).add(change.process.image)
    deliver(run.session, run.cluster.versions, needed)


def send(session: Session, versions: Versions, engines: dict[str, Engine], lacking: Needs) -> None:
    """From other hosts where that works, else from the workstation."""
    if not any(lacking.values()):
        return
    hosts = session.fleet.hosts
    # etcd suffers most from a busy disk.
    ranked = sorted(hosts.values(), key=lambda host: Role.ETCD in host.node.role)
    sources = {
        host.name: node_ip(host.node, host, None)
        for host, room in zip(ranked, attempt_each(peers.has_room, ranked), strict=True)
        if room is True
    }
    neighbours = Neighbours(hosts, sources, session.unaided)
    ensure_images(lacking, engines, versions, session.config.images, session.progress, neighbours)


def pull_ours(session: Session, engines: dict[str, Engine], lacking: Needs) -> dict[str, Engine]:
    """From the default registry, as far as that goes. Returns the engines as they are then."""
    source = default_registry(session.config.private_registries)
    if source is None or session.config.images.bundled is not None:
        return engines
    failures = []

    def pull(name: str) -> Engine:
        host, docker = session.fleet.hosts[name], engines[name]
        try:
            for reference in sorted(lacking[name]):
                session.progress.host(name, f"pulling {reference} from {source.url}")
                pulls.pull_as(host, docker, source, reference)
                docker = replace(docker, images=docker.images | {reference})
        except HostError:
            raise
        except LbforgeError as error:
            failures.append(error.message)
        return docker

    after = {docker.name: docker for docker in run_each(pull, lacking)}
    if failures:
        session.progress.warn(
            f"{min(failures)}; sending what is missing from this machine instead. "
            "`lbforge images push` fills the registry"
        )
    return engines | after


def _pull_named(
    session: Session, engines: dict[str, Engine], lacking: Needs
) -> dict[str, set[str]]:
    """Returns those that the bundle is to supply instead, by their names there."""
    config = session.config

    def pull(name: str) -> set[str]:
        full = {reference: str(image_name(reference)) for reference in sorted(lacking[name])}
        bundled = {*full.values()} & (config.images.bundled or set())
        for reference in (reference for reference in full if full[reference] not in bundled):
            session.progress.host(name, f"pulling {reference}")
            host = session.fleet.hosts[name]
            pulls.pull_named(host, engines[name], config.private_registries, reference)
        return bundled

    return dict(zip(lacking, run_each(pull, lacking), strict=True))


def _check_named(
    session: Session, versions: Versions, engines: dict[str, Engine], used: Needs
) -> None:
    """Also those that a host had: an earlier run may have pulled one and refused it."""
    holders = {
        (image, engine.image_id(engines[name], image)): engines[name]
        for name, images in used.items()
        for image in images
    }
    checks = [
        (docker, image, command, version)
        for (image, _), docker in holders.items()
        for command, version in version_commands(session.config, versions, image)
    ]
    run_each(lambda check: pulls.require_program(*check), checks, workers=1)
