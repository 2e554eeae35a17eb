"""Gets each host the cluster's build of the images that it needs, by the cheapest way there is."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from lbforge.config.image_names import image_name
from lbforge.config.model import Images
from lbforge.config.releases import Versions
from lbforge.errors import LbforgeError
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.hosts.ssh.client import retry_dropped
from lbforge.images import engine, store
from lbforge.images.distribution import Neighbours, distribute
from lbforge.images.engine import Engine
from lbforge.images.recorded_digests import RecordedDigests
from lbforge.images.sources import OpenEngine, gather
from lbforge.images.store import CachedImage
from lbforge.parallel import run_each
from lbforge.progress import Progress

_REPLACED = "lbforge/replaced"


def ensure_images(
    wanted: Mapping[str, Collection[str]],
    engines: Mapping[str, Engine],
    versions: Versions,
    settings: Images,
    progress: Progress,
    neighbours: Neighbours | None = None,
    recorded: RecordedDigests | None = None,
    open_local: OpenEngine = engine.local_engine,
) -> None:
    """Deliver to each host in `wanted` those references, in place of other builds of them."""
    hosts, recorded = [name for name in wanted if wanted[name]], recorded or RecordedDigests()
    cached: dict[str, dict[str, CachedImage]] = {}
    for arch in sorted({engines[name].arch for name in hosts}):
        references = {ref for name in hosts if engines[name].arch == arch for ref in wanted[name]}
        cached[arch] = gather(
            sorted(references), arch, engines, versions, settings, progress, recorded, open_local
        )

    def images_for(name: str) -> list[CachedImage]:
        return [cached[engines[name].arch][reference] for reference in sorted(wanted[name])]

    run_each(lambda name: _set_aside(engines[name], images_for(name), progress), hosts)
    if neighbours:
        send = retry_dropped(partial(_deliver, progress=progress))
        for arch, images in cached.items():
            alike = {name: each for name, each in engines.items() if each.arch == arch}
            due = {name: wanted[name] for name in hosts}
            distribute(due, images, alike, neighbours, recorded, send, progress)

    @retry_dropped
    def serve(name: str) -> None:
        # The host that built an image has it by now, and so have those that others supplied.
        if lacking := _lacking(engines[name], images_for(name)):
            _deliver(engines[name], lacking, progress)

    run_each(serve, hosts)


def _lacking(host: Engine, images: list[CachedImage]) -> list[CachedImage]:
    return [image for image in images if engine.digest_of(host, image.reference) != image.digest]


@retry_dropped
def _set_aside(host: Engine, images: list[CachedImage], progress: Progress) -> None:
    """Containers may use the other build, and the containerd image store drops one with no name."""
    for image in _lacking(host, [image for image in images if image.reference in host.images]):
        if found := engine.image_id(host, image.reference):
            aside = f"{_REPLACED}:{found.removeprefix('sha256:')[:12]}"
            engine.tag(host, image.reference, image_name(aside))
            progress.note(
                f"{host.name} has another or an incomplete {image.reference}; see {aside}"
            )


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
    if absent := [image.reference for image in _lacking(host, images)]:
        raise LbforgeError(
            f"{host.name}: Docker reported no error, yet did not load {', '.join(absent)}",
            hint="look at that host's Docker log and free disk space",
        )
    progress.host(host.name, "images loaded")
