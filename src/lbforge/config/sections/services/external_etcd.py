"""The values of `services.etcd` for an etcd that lbforge does not run."""

import posixpath
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.fields import Value

URLS = ("services", "etcd", "external_urls")


def _url(text: str) -> str:
    url = urlsplit(values.url(text if "://" in text else f"https://{text}"))
    if url.scheme != "https" or "@" in url.netloc or url.path.strip("/") or url.query:
        raise ValueError("expected https://HOST:PORT, with no login or path")
    host = values.host(url.hostname or "")
    return f"https://{f'[{host}]' if ':' in host else host}:{url.port or 2379}"


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[\w./@:+=-]+", text, re.ASCII):
        raise ValueError("expected a key prefix such as /clusters/prod")
    # As the API server reads it.
    return posixpath.normpath(f"/{text.lstrip('/')}")


Urls = Annotated[tuple[Annotated[str, AfterValidator(_url)], ...], BeforeValidator(f.words)]
Prefix = Annotated[str, AfterValidator(_prefix)]


@dataclass(frozen=True)
class Certificates(Value):
    pem: str
    # Of the first one.
    expires: datetime
    public_key: object

    @classmethod
    def parse(cls, text: str) -> Self:
        from cryptography import x509
        from cryptography.exceptions import UnsupportedAlgorithm

        from lbforge.pki.pem import load_certificates

        if "PRIVATE KEY" in text:
            raise ValueError("holds a private key; give certificates only")
        try:
            first = load_certificates(text)[0]
            return cls(text.strip() + "\n", first.not_valid_after_utc, first.public_key())
        except (ValueError, x509.InvalidVersion, UnsupportedAlgorithm):
            raise ValueError("expected PEM text, from -----BEGIN CERTIFICATE-----") from None

    def __str__(self) -> str:
        return self.pem


class PrivateKey(Value, SecretStr):
    """Its `str` stays masked."""

    public_key: object

    @classmethod
    def parse(cls, text: str) -> Self:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        key = cls(text.strip() + "\n")
        try:
            key.public_key = load_pem_private_key(text.encode(), None).public_key()
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise ValueError("expected the PEM text of a private key, with no passphrase") from None
        return key
