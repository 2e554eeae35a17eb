"""What a lab cannot fetch for itself, put in the cache beforehand: images and kubectl."""

import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lbforge.cache import cache_dir
from lbforge.config.model import Images
from lbforge.config.releases import Versions
from lbforge.images import store
from lbforge.images.binaries import upstream
from lbforge.images.build import build_images
from lbforge.images.catalog import image_set
from lbforge.images.files import scratch
from lbforge.lab.software import mirror, mirror_server
from lbforge.lab.software.builder import lab_builder
from lbforge.lab.system import architecture, run
from lbforge.progress import Progress


def prepare_images(wanted: Sequence[Versions], settings: Images, progress: Progress) -> None:
    def lacking(versions: Versions) -> list[str]:
        references = image_set(versions, settings).values()
        return [reference for reference in references if not store.find(reference, architecture())]

    if any(map(lacking, wanted)):
        with _served(wanted, settings, progress) as served, lab_builder(progress) as builder:
            for versions in wanted:
                build_images(lacking(versions), builder.api, versions, served, progress)


@contextmanager
def _served(wanted: Sequence[Versions], settings: Images, progress: Progress) -> Iterator[Images]:
    """The settings with a mirror that lasts for the block, as no lab may be running yet."""
    if settings.source != "upstream" or not mirror.is_used():
        yield settings
        return
    for versions in wanted:
        mirror.stock(versions, progress)
    with mirror_server.start(socket.create_server(("127.0.0.1", 0)), mirror.root()) as server:
        try:
            yield settings.model_copy(update={"mirror": mirror.url(server.server_address[1])})
        finally:
            server.shutdown()


def kubectl_directory(kubernetes_version: str, progress: Progress) -> Path:
    version = kubernetes_version.removeprefix("v")
    kept = cache_dir() / "lab" / "kubectl" / version / "kubectl"
    if kept.exists():
        return kept.parent
    progress.note(f"fetching kubectl {version}")
    with scratch() as work:
        fetched = work / "kubectl"
        if micromamba := shutil.which("micromamba"):
            run(
                f"get kubectl {version} from conda-forge",
                *(micromamba, "create", "--yes", "--quiet", "--no-deps"),
                *("--override-channels", "--channel=conda-forge"),
                *(f"--root-prefix={work / 'conda'}", f"--prefix={work / 'prefix'}"),
                f"kubernetes-client=={version}",
                timeout=1800,
            )
            shutil.copyfile(work / "prefix/bin/kubectl", fetched)
        else:
            upstream.fetch("kubernetes", version, architecture(), ["kubectl"], work, None)
        fetched.chmod(0o755)
        kept.parent.mkdir(parents=True, exist_ok=True)
        fetched.replace(kept)
    return kept.parent
