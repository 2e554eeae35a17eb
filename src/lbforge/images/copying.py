"""From a Docker engine into the workstation's cache."""

import json
import shutil
import tarfile

from lbforge.errors import LbforgeError
from lbforge.images import engine, store
from lbforge.images.engine import Engine
from lbforge.images.files import CHUNK, scratch, sha256_of
from lbforge.images.store import CachedImage, IncompleteError
from lbforge.progress import Progress


def copy_recorded(
    holder: Engine, reference: str, digest: str, progress: Progress, *, for_servers: bool
) -> CachedImage:
    progress.note(f"caching {reference} from {holder.name}")
    with engine.saving(holder, reference) as saved:
        return store.add(reference, holder.arch, saved, digest=digest, for_servers=for_servers)


def copy_trusted(holder: Engine, reference: str, progress: Progress) -> CachedImage:
    """Whichever build it has."""
    progress.note(f"caching {reference} from {holder.name}")
    try:
        with engine.saving(holder, reference) as saved:
            return store.add(reference, holder.arch, saved, for_servers=holder.standing.is_server)
    except IncompleteError as error:
        progress.note(f"{error.message}; taking the image's files as one layer instead")
        return _flatten(holder, reference)


def _flatten(holder: Engine, reference: str) -> CachedImage:
    """The containerd image store does not pull a layer that it has unpacked already.

    It can then run the image, and any that is built on it, but save neither.
    """
    with scratch() as work:
        layer = work / "layer"
        with engine.exporting(holder, reference) as (settings, files), layer.open("wb") as file:
            shutil.copyfileobj(files, file, CHUNK)
        try:
            with tarfile.open(layer, "r:") as archive:
                archive.getmembers()
                if layer.stat().st_size < archive.offset + 2 * tarfile.BLOCKSIZE:
                    raise tarfile.ReadError("it breaks off")
        except tarfile.TarError as error:
            raise LbforgeError(f"{holder.name}: cannot export {reference}: {error}") from None
        config = {
            "architecture": holder.arch,
            "os": "linux",
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256_of(layer)}"]},
        }
        return store.keep(
            reference,
            holder.arch,
            json.dumps(config).encode(),
            [layer],
            for_servers=holder.standing.is_server,
        )
