"""Archives shaped like the output of `docker save`."""

import gzip
import hashlib
import io
import json
import tarfile

from lbforge.hosts.docker.tarstream import tar_stream


def saved(*layers, arch="amd64", compressed=False):
    digests = [hashlib.sha256(layer).hexdigest() for layer in layers]
    config = {"architecture": arch, "rootfs": {"diff_ids": [f"sha256:{d}" for d in digests]}}
    names = [f"blobs/sha256/{digest}" for digest in digests]
    contents = map(gzip.compress, layers) if compressed else layers
    members = dict(zip(names, contents, strict=True))
    members["config.json"] = json.dumps(config).encode()
    members["manifest.json"] = json.dumps([{"Config": "config.json", "Layers": names}]).encode()
    return b"".join(tar_stream(members))


def inspected(*layers):
    """The same image, as `docker inspect` shows it."""
    digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
    return {"Id": "".join(digests[-1:]), "RootFS": {"Layers": digests}, "Config": {}}


def members_of(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def images_in(archive):
    """Each reference in a `docker load` archive, with the contents of its layers."""
    members = members_of(archive)
    return {
        entry["RepoTags"][0]: [gzip.decompress(members[layer]) for layer in entry["Layers"]]
        for entry in json.loads(members["manifest.json"])
    }
