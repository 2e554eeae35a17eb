"""A stand-in for one host's Docker. It remembers containers and files, and runs nothing."""

import io
import json
import secrets
import tarfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from benchmarks.fleet.wire import Answer, Record, Request
from lbforge.cluster.lock import LOCK_NAME
from lbforge.config.paths import MARKER_NAME

Container = dict[str, Any]

INFO = {
    "Architecture": "x86_64",
    "ServerVersion": "28.5.1",
    "CgroupDriver": "systemd",
    "CgroupVersion": "2",
}
# For the fields that a real answer to an inspect has besides.
_BULK = "x" * 6000


class Docker:
    def __init__(
        self,
        host: str,
        files_directory: Path,
        images: Collection[str],
        record: Record,
        on_start: Callable[["Docker", Container], None],
    ) -> None:
        self.host = host
        self.containers: dict[str, Container] = {}
        self.files: dict[str, tuple[bytes, int]] = {}
        self._files_directory = files_directory
        self._archive = _packed({})
        self._images = images
        self._record = record
        self._on_start = on_start

    def answer(self, request: Request) -> Answer | None:
        match request.method, request.path[request.path[0].startswith("v1.") :]:
            case "GET", ["_ping"]:
                return 200, b"OK"
            case "GET", ["version"]:
                return 200, {"ApiVersion": "1.51", "MinAPIVersion": "1.24"}
            case "GET", ["info"]:
                return 200, INFO
            case "GET", ["images", "json"]:
                return 200, [{"RepoTags": list(self._images)}]
            case "GET", ["images", "lbforge", "empty:1", "json"]:
                return 200, {}
            case "GET", ["containers", "json"]:
                self._record.visits.add((self.host, "containers"))
                return 200, [
                    {"Id": c["Id"], "Names": [f"/{name}"], "Labels": c["Config"]["Labels"]}
                    for name, c in self.containers.items()
                ]
            case "GET", ["inspect"]:  # For the stand-in of Docker's client.
                ids = request.query["ids"].split(",")
                return 200, [c for c in self.containers.values() if c["Id"] in ids]
            case "POST", ["containers", "create"]:
                return self._create(request.query["name"], json.loads(request.body))
            case _, ["containers", key, *action]:
                for name, container in self.containers.items():
                    if key in (name, container["Id"]):
                        return self._answer_about(name, action, request)
                return 404, {"message": f"No such container: {key}"}
        return None

    def _create(self, name: str, body: Container) -> Answer:
        if name in self.containers:
            return 409, {"message": f"the name {name} is in use"}
        self._note_change(name, "created")
        self.containers[name] = {
            "Id": secrets.token_hex(32),
            "Name": f"/{name}",
            "Image": body["Image"],
            "HostConfig": body.pop("HostConfig"),
            "Config": body,
            "State": {"Status": "created", "Paused": False},
            "RestartCount": 0,
            "Bulk": _BULK,
        }
        return 201, {"Id": self.containers[name]["Id"]}

    def _answer_about(self, name: str, action: list[str], request: Request) -> Answer | None:
        container = self.containers[name]
        match request.method, action:
            case "GET", ["json"]:
                return 200, container
            case "GET", ["archive"]:
                self._record.visits.add((self.host, "files"))
                return 200, self._archive
            case "PUT" | "POST", ["archive" | "start"] if name == LOCK_NAME:
                pass
            case "PUT", ["archive"]:
                self._unpack(request.body)
            case "POST", ["start"]:
                self._on_start(self, container)
                container["State"]["Status"] = "running"
            case "POST", ["update"]:
                container["HostConfig"] |= json.loads(request.body)
            case "DELETE", []:
                del self.containers[name]
            case _:
                return None
        self._note_change(name, " ".join([request.method, *action]))
        return 200, {}

    def _unpack(self, content: bytes) -> None:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            for member in archive:
                if file := archive.extractfile(member):
                    self.files[member.name] = (file.read(), member.mode)
        self._archive = _packed(self.files)
        # The one file that lbforge reads without Docker.
        (self._files_directory / MARKER_NAME).write_bytes(self.files[MARKER_NAME][0])

    def _note_change(self, name: str, what: str) -> None:
        if name != LOCK_NAME:
            self._record.changes.add(f"{self.host}: {name}: {what}")


def _packed(files: dict[str, tuple[bytes, int]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, (content, mode) in files.items():
            entry = tarfile.TarInfo(f"mount/{path}")
            entry.size, entry.mode = len(content), mode
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
