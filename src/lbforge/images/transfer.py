"""Images between the workstation's cache and a registry, with no Docker."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lbforge.config.image_names import ImageName
from lbforge.config.sections.registries import Registry, sources_of
from lbforge.errors import LbforgeError
from lbforge.images import store
from lbforge.images.files import scratch
from lbforge.images.registry import DOCKER, INDEX, MANIFEST, OCI_INDEX, Client, digest_of
from lbforge.images.store import CachedImage

_NOT_AN_IMAGE = (ValueError, LookupError, TypeError, AttributeError)


class Pusher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._repository_with: dict[str, str] = {}

    def push(self, name: ImageName, builds: Mapping[str, CachedImage]) -> int | None:
        """Adds the architectures that the tag lacks, and replaces none.

        Returns the bytes sent, or None if the tag holds a single image, to which none can be added.
        """
        present = self._client.manifest(name.path, name.wanted)
        try:
            index = json.loads(present or _json(INDEX, manifests=[]))
            lacking = builds.keys() - _by_architecture(index["manifests"]).keys()
        except _NOT_AN_IMAGE:
            return None
        sent = 0
        for arch in sorted(lacking):
            image = builds[arch]
            config = _descriptor(f"{DOCKER}.container.image.v1+json", image.config)
            layers = [_layer_descriptor(layer) for layer in image.layers]
            sent += self._blob(name, config, image.config)
            sent += sum(self._blob(name, *pair) for pair in zip(layers, image.layers, strict=True))
            manifest = _json(MANIFEST, config=config, layers=layers)
            self._client.put_manifest(name.path, digest_of(manifest), MANIFEST, manifest)
            platform = {"architecture": arch, "os": "linux"}
            index["manifests"].append(_descriptor(MANIFEST, manifest) | {"platform": platform})
        if lacking:
            kind = index.get("mediaType", OCI_INDEX)
            self._client.put_manifest(name.path, name.wanted, kind, json.dumps(index).encode())
        return sent

    def _blob(self, name: ImageName, descriptor: Mapping[str, Any], content: bytes | Path) -> int:
        digest = descriptor["digest"]
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            sent = self._client.put_blob(name.path, digest, file, self._repository_with.get(digest))
        self._repository_with[digest] = name.path
        return int(descriptor["size"]) if sent else 0


def fetch(
    name: ImageName, reference: str, arch: str, registries: Sequence[Registry]
) -> CachedImage:
    """Someone else's image, into the cache as `reference`."""
    failures = []
    for source in sources_of(registries, name):
        try:
            with Client(source) as client:
                return _fetch(client, source.url.holding(name), arch, reference)
        except LbforgeError as error:
            failures.append(error)
    details = (failure.message for failure in failures)
    raise LbforgeError(f"cannot fetch {name}:", details=details, hint=failures[-1].hint)


def _fetch(client: Client, name: ImageName, arch: str, reference: str) -> CachedImage:
    def manifest(wanted: str) -> Any:
        if (found := client.manifest(name.path, wanted)) is None:
            raise LbforgeError(f"{name.host} has no {name.path}:{wanted}")
        return json.loads(found)

    try:
        image = manifest(name.wanted)
        if "manifests" in image:
            if not (entry := _by_architecture(image["manifests"]).get(arch)):
                raise LbforgeError(f"{name} has no build for {arch}")
            image = manifest(entry["digest"])
        blobs = [(str(b["digest"]), int(b["size"])) for b in (image["config"], *image["layers"])]
    except _NOT_AN_IMAGE:
        raise LbforgeError(f"{name} is not a Docker or OCI image") from None
    with scratch() as work:
        client.fetch_blob(name.path, *blobs[0], work / "config")
        config, files = (work / "config").read_bytes(), []
        for number, (digest, size) in enumerate(blobs[1:]):
            files.append(work / str(number))
            if not store.has_layer(config, number):
                client.fetch_blob(name.path, digest, size, files[-1])
        return store.replace(reference, arch, config, files)


def _by_architecture(entries: Sequence[Any]) -> dict[str, Any]:
    linux = (entry for entry in reversed(entries) if entry.get("platform", {}).get("os") == "linux")
    return {entry["platform"]["architecture"]: entry for entry in linux}


def _descriptor(media_type: str, content: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "size": len(content), "digest": digest_of(content)}


def _layer_descriptor(layer: Path) -> dict[str, Any]:
    return {
        "mediaType": f"{DOCKER}.image.rootfs.diff.tar.gzip",
        "size": layer.stat().st_size,
        "digest": f"sha256:{store.checksum_of(layer)}",
    }


def _json(media_type: str, **fields: object) -> bytes:
    return json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
