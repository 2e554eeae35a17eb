"""Getting images onto hosts."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lbforge.cluster.connection import Effort, Needs, Session
from lbforge.cluster.desired.state import node_ip
from lbforge.cluster.images.digests import adopt_running, recorded_in
from lbforge.config.image_names import image_name
from lbforge.config.model import Role
from lbforge.config.releases import Versions
from lbforge.config.sections.registries import default_registry
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import containers
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.images import engine, peers, pulls
from lbforge.images.catalog import recipes
from lbforge.images.copying import copy_trusted
from lbforge.images.distribution import Neighbours
from lbforge.images.engine import Engine
from lbforge.images.recorded_digests import Standing
from lbforge.images.sources import at_hand, has_recorded, most_trusted
from lbforge.images.supply import ensure_images
from lbforge.parallel import attempt_each, run_each
from lbforge.services.system_images import version_commands

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def engines_of(session: Session, needed: Needs | None = None) -> dict[str, Engine]:
    """Of the file's hosts, and of those that have left it and need an image."""
    recorded, needed = recorded_in(session), needed or {}

    def describe(host: Host) -> Engine:
        arch = ARCHITECTURES[host.info["Architecture"]]
        standing = recorded.standings.get(host.name, Standing.LEAVING)
        return Engine(host.name, host.docker, arch, containers.image_tags(host), standing)

    hosts = (session.fleet.hosts | session.former.only(needed).hosts).values()
    usable = [host for host in hosts if host.info["Architecture"] in ARCHITECTURES]
    engines = {engine.name: engine for engine in run_each(describe, usable)}
    adopt_running(recorded, engines, {image for images in needed.values() for image in images})
    return engines


def deliver(session: Session, versions: Versions, needed: Needs) -> None:
    """Afterwards these hosts have lbforge's images in the cluster's build, and may run them."""
    if not any(needed.values()):
        return
    engines = engines_of(session, needed)
    named = set(session.config.system_images.for_hosts.values())
    theirs = {name: named & {*images} for name, images in needed.items()}
    ours = unproven(session, engines, {name: {*needed[name]} - named for name in needed})
    for name, irreplaceable in _irreplaceable(session, versions, engines, ours).items():
        ours[name] -= irreplaceable

    def absent(name: str) -> set[str]:
        # Docker lists an image under another spelling of its name.
        return {image for image in theirs[name] if not engine.has_image(engines[name], image)}

    lacking = dict(zip(theirs, run_each(absent, theirs), strict=True))
    if any(ours.values()) or any(lacking.values()):
        session.progress.phase("Delivering images")
        bundled = _pull_named(session, engines, lacking)
        engines, ours = pull_ours(session, engines, ours)
        send(session, versions, engines, {name: ours[name] | bundled[name] for name in needed})
    _check_named(session, versions, engines, theirs)


def effort(session: Session, needed: Needs) -> Effort:
    engines = engines_of(session, needed)
    lacking = unproven(session, engines, needed)
    due = {(image, engines[name].arch) for name, images in lacking.items() for image in images}
    if all(at_hand(*image, engines, session.recorded_digests, is_current=True) for image in due):
        return Effort.COPY if due else Effort.NONE
    return Effort.BUILD


def unproven(session: Session, engines: Mapping[str, Engine], needed: Needs) -> dict[str, set[str]]:
    """Those that each host lacks, or has in a build that is not known to be the cluster's."""

    def is_proven(host: Engine, reference: str) -> bool:
        builds = session.recorded_digests.builds(
            reference, host.arch, for_server=host.standing.is_server
        )
        return bool(builds and reference in host.images) and (
            engine.digest_of(host, reference) in builds
        )

    def look(name: str) -> set[str]:
        return {ref for ref in needed[name] if not is_proven(engines[name], ref)}

    return dict(zip(needed, run_each(look, needed), strict=True))


def send(session: Session, versions: Versions, engines: dict[str, Engine], lacking: Needs) -> None:
    """From other hosts where that works, else from the workstation."""
    if not any(lacking.values()):
        return
    # etcd suffers most from a busy disk.
    ranked = sorted(session.fleet.hosts.values(), key=lambda host: Role.ETCD in host.node.role)
    sources = {
        host.name: node_ip(host.node, host, None)
        for host, room in zip(ranked, attempt_each(peers.has_room, ranked), strict=True)
        if room is True
    }
    neighbours = Neighbours(_hosts_of(session), sources, session.unaided)
    settings, progress = session.config.images, session.progress
    ensure_images(
        lacking, engines, versions, settings, progress, neighbours, session.recorded_digests
    )


def pull_ours(
    session: Session, engines: dict[str, Engine], lacking: dict[str, set[str]]
) -> tuple[dict[str, Engine], dict[str, set[str]]]:
    """From the default registry, as far as that goes. Returns the engines and needs after it."""
    source, recorded = default_registry(session.config.private_registries), session.recorded_digests
    if source is None or session.config.images.bundled is not None:
        return engines, lacking
    engines, failures = dict(engines), []
    pulled: dict[str, set[str]] = {name: set() for name in engines}

    def pull(name: str, references: Collection[str]) -> None:
        try:
            for reference in sorted({*references} - pulled[name]):
                session.progress.host(name, f"pulling {reference} from {source.url}")
                pulls.pull_as(_hosts_of(session)[name], engines[name], source, reference)
                engines[name] = replace(engines[name], images=engines[name].images | {reference})
                pulled[name].add(reference)
        except HostError:
            raise
        except LbforgeError as error:
            failures.append(error.message)

    run_each(lambda name: pull(name, lacking[name]), lacking)
    left = unproven(session, engines, lacking)
    doubts = {(ref, engines[name].arch) for name in left for ref in left[name] & pulled[name]}
    for reference, arch in sorted(doubts):
        if has_recorded(reference, arch, engines, recorded):
            doubters = (engines[name] for name in left if reference in left[name] & pulled[name])
            if any(host.arch == arch and engine.digest_of(host, reference) for host in doubters):
                session.progress.warn(
                    f"{source.url} has another build of {reference} than the cluster; sending the "
                    "cluster's instead. Delete that tag there, and run `lbforge images push`"
                )
        elif judges := most_trusted(arch, engines):
            # The registry's build becomes the cluster's, but a worker does not say which that is.
            judge = max(judges, key=lambda host: reference in pulled[host.name])
            pull(judge.name, [reference])
            if reference in pulled[judge.name]:
                digest = engine.digest_of(judge, reference)
                digest = digest or copy_trusted(judge, reference, session.progress).digest
                recorded.record(reference, arch, digest, for_servers=judge.standing.is_server)
    if failures:
        session.progress.warn(
            f"{min(failures)}; sending what is missing from this machine instead. "
            "`lbforge images push` fills the registry"
        )
    return engines, unproven(session, engines, left)


def _irreplaceable(
    session: Session, versions: Versions, engines: Mapping[str, Engine], doubtful: Needs
) -> dict[str, set[str]]:
    """Members' own copies of an older lbforge's images, with nothing to check them against.

    A member may go on running its own. It is never passed on.
    """
    recorded, buildable = session.recorded_digests, recipes(versions, session.config.images)
    return {
        name: {
            reference
            for reference in host.images & recorded.pinned & {*doubtful[name]} - buildable.keys()
            if not recorded.builds(reference, host.arch, for_server=False)
            and not at_hand(reference, host.arch, engines, recorded)
        }
        for name, host in engines.items()
        if name in doubtful and host.standing in (Standing.WORKER, Standing.LEAVING)
    }


def _hosts_of(session: Session) -> dict[str, Host]:
    return session.fleet.hosts | session.former.hosts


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
