"""A host's directories, as Docker's archive calls and the snapshot tasks see them."""

import gzip
import hashlib
import io
import json
import tarfile
import time
from dataclasses import asdict
from functools import cache

import requests

from lbforge.backup.archive import DATABASE, Archive, Manifest, write_archive
from lbforge.backup.attachments import Attachments
from lbforge.backup.directory import Directory
from lbforge.errors import LbforgeError

ETCD_DATA = b"data" + hashlib.sha256(b"data").digest()


def response(content):
    """None is for a path that does not exist."""
    answer = requests.Response()
    answer.status_code, answer.raw = 404 if content is None else 200, io.BytesIO(content or b"")
    return answer


def tar_of_tree(tree):
    blocks = []
    for path, (content, mode) in tree.items():
        size = len(content)
        blocks += [_header(f"top/{path}", size, mode), content, bytes(-size % tarfile.BLOCKSIZE)]
    return b"".join(blocks) + bytes(2 * tarfile.BLOCKSIZE)


@cache
def _header(path, size, mode):
    entry = tarfile.TarInfo(path)
    entry.size, entry.mode = size, mode
    return entry.tobuf()


def tree_of_tar(data):
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        return {m.name: (archive.extractfile(m).read(), m.mode) for m in archive if m.isfile()}


def tar_of_path(path):
    if not path.exists():
        return None
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(path, path.name)
    return buffer.getvalue()


def extract(data, directory):
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        archive.extractall(directory, filter="data")


def write_snapshot(path, attachments):
    """Never encrypted, whoever the recipients are."""
    about = attachments.cluster_id, int(time.time()), attachments.kubernetes
    members = attachments.members | {DATABASE: gzip.compress(ETCD_DATA)}
    with path.open("wb") as target:
        manifest = Manifest(*about, attachments.recipients, attachments.series)
        write_archive(target, manifest, {name: [content] for name, content in members.items()})


def backup_task(path, arguments, given):
    """The exit status and the output of `python3 -m lbforge.agent.backup`."""
    match arguments:
        case ["list"]:
            directory, lines = Directory(path), []
            for entry in directory.entries():
                manifest = directory.manifest(entry.file)
                lines.append(asdict(entry) | {"manifest": manifest and asdict(manifest)})
            return 0, "\n".join(map(json.dumps, lines))
        case ["verify", file]:
            try:
                with (path / file).open("rb") as source:
                    Archive(source).verify()
            except LbforgeError as error:
                return 1, error.message
        case ["save", _, _, attachments, name, _, _]:
            content, _ = given[attachments.rpartition("/")[2]]
            write_snapshot(path / f"{name}.zip", Attachments.load(content))
        case _:
            raise AssertionError(arguments)
    return 0, ""
