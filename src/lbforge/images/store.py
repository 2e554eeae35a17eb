"""The workstation's cache of images: a config for each, and layers shared between them."""

import gzip
import hashlib
import json
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import quote

from lbforge.cache import cache_dir
from lbforge.errors import LbforgeError
from lbforge.images import digests
from lbforge.images.files import CHUNK, find_sealed, publish_sealed, scratch, sealed, sha256_of

# Higher levels take several times as long for a tenth less. Docker 20.10 cannot load zstd.
_GZIP_LEVEL = 1
_DAMAGE = (
    *(tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError),
    *(AttributeError, LookupError, TypeError, ValueError),
)


class IncompleteError(LbforgeError):
    """`docker save` reported no error, yet left out a part of the image."""


@dataclass(frozen=True)
class CachedImage:
    reference: str
    config: bytes
    layers: tuple[Path, ...]

    @property
    def arch(self) -> str:
        return str(json.loads(self.config)["architecture"])

    @property
    def digest(self) -> str:
        return digests.of_config(self.config)

    @property
    def size(self) -> int:
        """Bytes on the wire."""
        return sum(layer.stat().st_size for layer in set(self.layers))


def find(
    reference: str, arch: str, *, digest: str | None = None, verify: bool = False
) -> CachedImage | None:
    """The image, if all of it is here. Verifying reads every layer and deletes damaged ones.

    A build that a worker made is found only by its digest.
    """
    shelves = [_configs(arch), *([_configs(arch, for_servers=False)] if digest else [])]
    for config_file in (f for shelf in shelves for f in sealed(shelf, quote(reference, safe=""))):
        config = config_file.read_bytes()
        if digest and digests.of_config(config) != digest:
            continue
        layers = [find_sealed(_layers(), name, verify=verify) for name in _layer_digests(config)]
        if all(layers):
            return CachedImage(reference, config, tuple(layer for layer in layers if layer))
    return None


def add(
    reference: str,
    arch: str,
    saved: IO[bytes],
    *,
    digest: str | None = None,
    for_servers: bool = True,
) -> CachedImage:
    """Keep the one image in a `docker save` stream, from either of Docker's image stores."""
    with scratch() as work:
        try:
            config, layers = _parts(reference, _spool(saved, work))
            if digest not in (None, digests.of_config(config)):
                raise LbforgeError(f"Docker's archive of {reference} is not the cluster's build")
            return keep(reference, arch, config, layers, for_servers=for_servers)
        except _DAMAGE as error:
            raise LbforgeError(f"Docker's archive of {reference} is damaged: {error}") from error


def replace(reference: str, arch: str, config: bytes, layers: Sequence[Path]) -> CachedImage:
    """Keep this build and no other under the name. It takes the layers, from a `scratch`."""
    try:
        image = keep(reference, arch, config, layers)
    except _DAMAGE as error:
        raise LbforgeError(f"{reference} is damaged: {error}") from error
    for other in sealed(_configs(arch), quote(reference, safe="")):
        if checksum_of(other) != hashlib.sha256(config).hexdigest():
            other.unlink(missing_ok=True)
    return image


def has_layer(config: bytes, number: int) -> bool:
    with suppress(*_DAMAGE):
        return find_sealed(_layers(), _layer_digests(config)[number]) is not None
    return False


def checksum_of(layer: Path) -> str:
    """The SHA-256 of a file in the cache, as it is stored."""
    return layer.suffix.removeprefix(".")


def digest_of(layer: Path) -> str:
    """The SHA-256 of a layer once unpacked, by which images name it."""
    return layer.stem


def unpacked_size(layer: Path) -> int:
    """As gzip records it: too small for a layer of 4 GiB or in several parts, never too large."""
    with layer.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return int.from_bytes(file.read(), "little")


def keep(
    reference: str, arch: str, config: bytes, files: Sequence[Path], *, for_servers: bool = True
) -> CachedImage:
    """Beside any other build of the name. It takes the layers, from a `scratch`."""
    digests.of_config(config)  # One that has no digest stays out.
    if (actual := json.loads(config)["architecture"]) != arch:
        raise LbforgeError(f"{reference} is built for {actual}, not {arch}")
    layers = tuple(
        find_sealed(_layers(), digest) or _add_layer(file, digest)
        for file, digest in zip(files, _layer_digests(config), strict=True)
    )
    # The config goes last: an image exists only once its layers do.
    with scratch() as work:
        (work / "config").write_bytes(config)
        shelf = _configs(arch, for_servers=for_servers)
        publish_sealed(work / "config", shelf, quote(reference, safe=""))
    return CachedImage(reference, config, layers)


def load_archive(
    images: Iterable[CachedImage], layer_suffix: str = ".tar.gz"
) -> dict[str, bytes | Path]:
    """The members of one `docker load` archive, in which a shared layer appears once."""
    members: dict[str, bytes | Path] = {}
    manifest = []
    for image in images:
        config = f"{hashlib.sha256(image.config).hexdigest()}.json"
        layers = [digest_of(layer) + layer_suffix for layer in image.layers]
        members[config] = image.config
        members.update(zip(layers, image.layers, strict=True))
        manifest.append({"Config": config, "RepoTags": [image.reference], "Layers": layers})
    return members | {"manifest.json": json.dumps(manifest).encode()}


def _spool(saved: IO[bytes], work: Path) -> dict[str, Path]:
    """Each member's content. The manifest that says what they are comes last in the stream."""
    members: dict[str, Path] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=saved, mode="r|", bufsize=CHUNK) as archive:
        for number, member in enumerate(archive):
            if member.issym():
                # How older engines store a layer that occurs twice.
                links[member.name] = member.linkname.removeprefix("../")
            elif member.isfile() and (content := archive.extractfile(member)):
                members[member.name] = work / str(number)
                with members[member.name].open("wb") as file:
                    shutil.copyfileobj(content, file, CHUNK)
    return members | {name: members[target] for name, target in links.items()}


def _parts(reference: str, members: dict[str, Path]) -> tuple[bytes, list[Path]]:
    try:
        manifest = (json.loads(members["manifest.json"].read_bytes()) or [{}])[0]
        return members[manifest["Config"]].read_bytes(), [members[n] for n in manifest["Layers"]]
    except KeyError:
        raise IncompleteError(f"Docker's archive of {reference} is incomplete") from None


def _add_layer(layer: Path, digest: str) -> Path:
    with layer.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    if compressed:
        with gzip.open(layer) as content:
            actual = hashlib.file_digest(content, "sha256").hexdigest()
    else:
        actual = sha256_of(layer)
    if actual != digest:
        raise ValueError(f"layer {digest[:12]} does not match its digest, or is not tar or gzip")
    if compressed:
        return publish_sealed(layer, _layers(), digest)
    packed = layer.with_suffix(".gz")
    with (
        layer.open("rb") as plain,
        packed.open("wb") as output,
        gzip.GzipFile("", "wb", _GZIP_LEVEL, output, mtime=0) as packing,
    ):
        shutil.copyfileobj(plain, packing, CHUNK)
    return publish_sealed(packed, _layers(), digest)


def _layer_digests(config: bytes) -> list[str]:
    named = json.loads(config)["rootfs"]["diff_ids"]
    # They become file names, and a host supplied them.
    return [bytes.fromhex(digest.removeprefix("sha256:")).hex() for digest in named]


def _configs(arch: str, *, for_servers: bool = True) -> Path:
    return cache_dir() / "images" / (arch if for_servers else f"{arch}-workers")


def _layers() -> Path:
    return cache_dir() / "images" / "layers"
