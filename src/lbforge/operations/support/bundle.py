"""The archive. Nothing gets into it but through the redactor."""

import io
import json
import tarfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lbforge.errors import LbforgeError
from lbforge.operations.support.redaction import Redactor

FOLDER = "lbforge-support"


class Bundle:
    def __init__(self, archive: tarfile.TarFile, redactor: Redactor) -> None:
        self._archive, self._redactor = archive, redactor
        self._writing = threading.Lock()
        self.files: list[str] = []
        self.missing: dict[str, str] = {}
        """Why each part that could not be collected is not there."""

    def add_text(self, name: str, text: str) -> None:
        self._add(name, self._redactor.text(text))

    def add_document(self, name: str, value: object) -> None:
        self._add(name, json.dumps(self._redactor.document(value), indent=2) + "\n")

    def note_missing(self, part: str, why: LbforgeError) -> None:
        self.missing[part] = self._redactor.text(str(why))

    @contextmanager
    def trying(self, part: str) -> Iterator[None]:
        """A broken cluster is what the bundle is for, so no failure ends it."""
        try:
            yield
        except LbforgeError as error:
            self.note_missing(part, error)

    def _add(self, name: str, text: str) -> None:
        content = text.encode(errors="replace")
        header = tarfile.TarInfo(f"{FOLDER}/{name}")
        header.size, header.mode, header.mtime = len(content), 0o600, int(time.time())
        with self._writing:
            self._archive.addfile(header, io.BytesIO(content))
            self.files.append(name)
