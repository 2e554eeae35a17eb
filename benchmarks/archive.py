"""Peak memory while an encrypted archive is written as on a host, and opened as for a restore.

With `age` installed, from the top of the checkout: python -m benchmarks.archive [MEGABYTES...]
"""

import hashlib
import os
import resource
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyrage

from lbforge.backup.directory import Directory
from lbforge.commands.etcd.opening import Source, unpack
from lbforge.engine.etcd.snapshot_inputs import pack
from tests.unit.plan.clusters import STATE, make_config


def snapshot(megabytes: int) -> Iterator[bytes]:
    """Half of it random, in pieces about as large as etcd's, and ending in its checksum."""
    digest = hashlib.sha256()
    for _ in range(megabytes * 25):
        chunk = os.urandom(20_000) + bytes(20_000)
        digest.update(chunk)
        yield chunk
    yield digest.digest()


def main() -> None:
    identity = pyrage.x25519.Identity.generate()
    settings = {"backup_config": {"encrypt_to": str(identity.to_public())}}
    attachments = pack(make_config(services={"etcd": settings}), STATE)
    for megabytes in sorted(map(int, sys.argv[1:] or (1, 500))):
        with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as data:
            Directory(Path(directory)).save("large", attachments, snapshot(megabytes), 0)
            with Path(directory, "large.zip").open("rb") as file:
                unpack(Source("large", identities=[identity]), file, data)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{data.tell() / 1e6:5.0f} MB of data: peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
