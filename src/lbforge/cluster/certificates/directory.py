"""The directory of certificates: `NAME.pem`, `NAME-key.pem` and `NAME-csr.pem`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lbforge.config.parse.text import read_text
from lbforge.errors import InputError
from lbforge.pki.pem import plain_certificates, plain_key

CERTIFICATE, KEY, REQUEST = ".pem", "-key.pem", "-csr.pem"
MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class CertDirectory:
    path: Path

    def has(self, name: str, suffix: str) -> bool:
        return os.path.lexists(self.path / f"{name}{suffix}")

    def certificates(self, name: str) -> str:
        return self._read(f"{name}{CERTIFICATE}", plain_certificates)

    def key(self, name: str) -> str:
        return self._read(f"{name}{KEY}", plain_key)

    def request(self, name: str) -> str:
        return self._read(f"{name}{REQUEST}", str)

    def _read(self, file: str, parse: Callable[[str], str]) -> str:
        if not os.path.lexists(self.path / file):
            raise InputError(f"{file} is missing")
        try:
            return parse(read_text(self.path / file, MAX_BYTES))
        except ValueError as error:
            raise InputError(f"{file}: {error}") from None
