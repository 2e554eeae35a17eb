"""Where the workstation gets an image from. A tag on a host proves nothing; a digest does."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from lbforge.config.model import Images
from lbforge.config.releases import Versions
from lbforge.errors import LbforgeError, RefusedError
from lbforge.images import engine, store
from lbforge.images.build import build_on
from lbforge.images.catalog import recipes
from lbforge.images.copying import copy_recorded, copy_trusted
from lbforge.images.engine import Engine, local_engine
from lbforge.images.recorded_digests import RecordedDigests, Standing
from lbforge.images.store import CachedImage
from lbforge.progress import Progress

Engines = Mapping[str, Engine]
OpenEngine = Callable[[], AbstractContextManager[Engine | None]]


def gather(
    references: list[str],
    arch: str,
    engines: Engines,
    versions: Versions,
    settings: Images,
    progress: Progress,
    recorded: RecordedDigests,
    open_local: OpenEngine = local_engine,
) -> dict[str, CachedImage]:
    """Into the cache: the recorded build of each, or else a trusted one, which is then recorded."""
    buildable, images = recipes(versions, settings), {}

    def settle(image: CachedImage, *, for_servers: bool = True) -> None:
        if recorded_builds(image.reference, arch, engines, recorded):
            progress.warn(
                f"the cluster's build of {image.reference} is in no cache and no host can give it; "
                "using another"
            )
        recorded.record(image.reference, arch, image.digest, for_servers=for_servers)
        images[image.reference] = image

    for reference in references:
        if image := _recorded(reference, arch, engines, recorded, progress):
            images[reference] = image
            continue
        servers = _vouching(reference, arch, engines, is_current=reference in buildable)
        if reference in buildable and (lost := recorded_builds(reference, arch, engines, recorded)):
            # A new build is better than one that is known not to be the cluster's.
            servers = list(_holding(reference, lost, servers))
        cached = store.find(reference, arch, verify=True)
        if image := cached or _from_a_server(reference, servers, progress):
            settle(image)

    if unbuilt := [reference for reference in references if reference not in images]:
        if settings.bundled is not None:
            raise RefusedError(
                f"the bundle lacks these for {arch}:",
                details=unbuilt,
                hint=f"save one with `--arch {arch}`, for the versions in these names",
            )
        with open_local() as local:
            builder = local if local and local.arch == arch else _builder(arch, engines, settings)
            if builder is None:
                raise LbforgeError(
                    f"nothing can build {', '.join(unbuilt)} for {arch}",
                    hint=f"that needs a local Docker or a reachable host of the file on {arch}",
                )
            for image in build_on(builder, unbuilt, versions, settings, progress):
                settle(image, for_servers=builder.standing.is_server)
    return images


def at_hand(
    reference: str,
    arch: str,
    engines: Engines,
    recorded: RecordedDigests,
    *,
    is_current: bool = False,
) -> bool:
    """Whether the cache or a host has a build that may be used, so that none has to be made.

    `is_current` says that this lbforge could make one.
    """
    return bool(
        store.find(reference, arch)
        or _vouching(reference, arch, engines, is_current=is_current)
        or has_recorded(reference, arch, engines, recorded)
    )


def has_recorded(reference: str, arch: str, engines: Engines, recorded: RecordedDigests) -> bool:
    return any(
        store.find(reference, arch, digest=digest)
        or any(_holding(reference, [digest], _tagged(reference, arch, engines)))
        for digest in recorded_builds(reference, arch, engines, recorded)
    )


def recorded_builds(
    reference: str, arch: str, engines: Engines, recorded: RecordedDigests
) -> list[str]:
    """A worker's build counts only while its architecture has no server."""
    for_server = all(host.standing.is_server for host in most_trusted(arch, engines))
    return recorded.builds(reference, arch, for_server=for_server)


def most_trusted(arch: str, engines: Engines) -> list[Engine]:
    staying = [h for h in engines.values() if h.arch == arch and h.standing < Standing.LEAVING]
    best = min((host.standing for host in staying), default=None)
    return [host for host in staying if host.standing is best]


def _recorded(
    reference: str, arch: str, engines: Engines, recorded: RecordedDigests, progress: Progress
) -> CachedImage | None:
    """From the cache, or from any host at all, as the digest is checked."""
    for digest in recorded_builds(reference, arch, engines, recorded):
        if image := store.find(reference, arch, digest=digest, verify=True):
            return image
        for_servers = recorded.is_for_servers(reference, arch, digest)
        for holder in _holding(reference, [digest], _tagged(reference, arch, engines)):
            try:
                return copy_recorded(holder, reference, digest, progress, for_servers=for_servers)
            except LbforgeError as error:
                progress.warn(f"{error.message} (passing over {holder.name})")
    return None


def _from_a_server(reference: str, servers: list[Engine], progress: Progress) -> CachedImage | None:
    for server in servers:
        try:
            return copy_trusted(server, reference, progress)
        except LbforgeError as error:
            progress.warn(f"{error.message} (passing over {server.name})")
    return None


def _builder(arch: str, engines: Engines, settings: Images) -> Engine | None:
    # A host with the base needs no registry, and probably has the builder's cache.
    hosts = sorted(most_trusted(arch, engines), key=lambda host: settings.base not in host.images)
    # What it has under the names has been turned down.
    return replace(hosts[0], images=frozenset()) if hosts else None


def _vouching(reference: str, arch: str, engines: Engines, *, is_current: bool) -> list[Engine]:
    """What a new server has is from its past, and will do only if no other can be built."""
    least = Standing.SERVER if is_current else Standing.NEW_SERVER
    trusted = most_trusted(arch, engines)
    return [host for host in trusted if host.standing <= least and reference in host.images]


def _tagged(reference: str, arch: str, engines: Engines) -> list[Engine]:
    hosts = (host for host in engines.values() if host.arch == arch and reference in host.images)
    return sorted(hosts, key=lambda host: host.standing)


def _holding(reference: str, digests: Collection[str], hosts: list[Engine]) -> Iterator[Engine]:
    for host in hosts:
        with suppress(LbforgeError):
            if engine.digest_of(host, reference) in digests:
                yield host
