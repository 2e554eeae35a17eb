"""Gets each host the images it lacks, by the cheapest way there is."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from lbforge.config.model import Images
from lbforge.config.releases import Versions
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.ssh import retry_dropped
from lbforge.images import engine, store
from lbforge.images.build import build_on, copy_to_cache
from lbforge.images.engine import Engine, local_engine
from lbforge.images.spread import Neighbours, spread
from lbforge.images.store import CachedImage
from lbforge.images.tarstream import tar_stream
from lbforge.parallel import run_each
from lbforge.progress import Progress

__all__ = ["Engine", "at_hand", "ensure_images", "gather"]


def at_hand(reference: str, arch: str, engines: Mapping[str, Engine]) -> bool:
    """Whether the cache or a host has the image, so that it needs no build."""
    return bool(_holders(reference, arch, engines) or store.find(reference, arch))


def ensure_images(
    wanted: Mapping[str, Collection[str]],
    engines: Mapping[str, Engine],
    versions: Versions,
    settings: Images,
    progress: Progress,
    neighbours: Neighbours | None = None,
) -> None:
    """Deliver to each host in `wanted` the references that it lacks."""
    hosts = [name for name in wanted if wanted[name]]
    cached: dict[str, dict[str, CachedImage]] = {}
    for arch in sorted({engines[name].arch for name in hosts}):
        references = {ref for name in hosts if engines[name].arch == arch for ref in wanted[name]}
        cached[arch] = gather(sorted(references), arch, engines, versions, settings, progress)
    if neighbours:
        send = retry_dropped(partial(_deliver, progress=progress))
        for arch, images in cached.items():
            alike = {name: each for name, each in engines.items() if each.arch == arch}
            spread(
                {name: wanted[name] for name in hosts}, images, alike, neighbours, send, progress
            )

    @retry_dropped
    def serve(name: str) -> None:
        host = engines[name]
        # The host that built an image has it by now, and so have those that others supplied.
        if lacking := [ref for ref in sorted(wanted[name]) if not engine.has_image(host, ref)]:
            _deliver(host, [cached[host.arch][reference] for reference in lacking], progress)

    run_each(serve, hosts)


def gather(
    references: list[str],
    arch: str,
    engines: Mapping[str, Engine],
    versions: Versions,
    settings: Images,
    progress: Progress,
) -> dict[str, CachedImage]:
    """From the cache, else a host that has it, else the local engine, else a host that builds."""
    unbuilt = [
        reference
        for reference in references
        if not store.find(reference, arch, verify=True)
        and not _copy_from_any(_holders(reference, arch, engines), reference, progress)
    ]
    if unbuilt and settings.bundled is not None:
        raise RefusedError(
            f"the bundle lacks these for {arch}:",
            details=unbuilt,
            hint=f"save one with `--arch {arch}`, for the versions in these names",
        )
    if unbuilt:
        with local_engine() as local:
            # A host with the base needs no registry, and probably has the builder's cache.
            hosts = sorted(engines.values(), key=lambda host: settings.base not in host.images)
            builder = next((each for each in (local, *hosts) if each and each.arch == arch), None)
            if builder is None:
                raise LbforgeError(
                    f"nothing can build {', '.join(unbuilt)} for {arch}",
                    hint=f"that needs a local Docker or a reachable host of the file on {arch}",
                )
            build_on(builder, unbuilt, versions, settings, progress)
    images = {ref: image for ref in references if (image := store.find(ref, arch))}
    if gone := [reference for reference in references if reference not in images]:
        raise LbforgeError(
            f"{', '.join(gone)} was deleted from the cache while in use",
            hint="run the same command again",
        )
    return images


def _holders(reference: str, arch: str, engines: Mapping[str, Engine]) -> list[Engine]:
    return [host for host in engines.values() if host.arch == arch and reference in host.images]


def _copy_from_any(holders: list[Engine], reference: str, progress: Progress) -> bool:
    for holder in holders:
        try:
            copy_to_cache(holder, reference, progress)
        except LbforgeError as error:
            progress.warn(f"{error.message} (passing over {holder.name})")
        else:
            return True
    return False


def _deliver(host: Engine, images: list[CachedImage], progress: Progress) -> None:
    members = store.load_archive(images)
    size = sum(member.stat().st_size for member in members.values() if isinstance(member, Path))
    what = f"{len(images)} image{'s' * (len(images) > 1)} ({size / 1e6:.0f} MB)"

    def reported(chunks: Iterable[bytes]) -> Iterator[bytes]:
        sent, shown = 0, -1
        for chunk in chunks:
            # Quarters: a pipeline prints a line for each.
            if (quarter := min(4 * sent // size, 3)) != shown:
                shown = quarter
                progress.host(host.name, f"receiving {what}: {25 * quarter}%")
            sent += len(chunk)
            yield chunk
        progress.host(host.name, f"unpacking {what}")

    engine.load(host, reported(tar_stream(members)))
    # By reference: Docker's two image stores give one archive different ids.
    if absent := [i.reference for i in images if not engine.has_image(host, i.reference)]:
        raise LbforgeError(
            f"{host.name}: Docker reported no error, yet did not load {', '.join(absent)}",
            hint="look at that host's Docker log and free disk space",
        )
    progress.host(host.name, "images loaded")
