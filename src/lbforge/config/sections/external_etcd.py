"""The keys of `services.etcd` for an etcd that lbforge does not run."""

import posixpath
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.draft import Draft

AT = ("services", "etcd")
URLS = (*AT, "external_urls")
_COMPANIONS = ("ca_cert", "cert", "key", "path")
_OWNED_FLAGS = {"etcd-servers": "external_urls", "etcd-prefix": "path"}
_WARNING_PERIOD = timedelta(days=30)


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


def _certificates(text: str) -> str:
    _expiry(text)
    return text.strip() + "\n"


def _private_key(secret: SecretStr) -> SecretStr:
    _public_half(secret.get_secret_value())
    return SecretStr(secret.get_secret_value().strip() + "\n")


def _expiry(text: str) -> datetime:
    from cryptography import x509

    if "PRIVATE KEY" in text:
        raise ValueError("holds a private key; give certificates only")
    try:
        return x509.load_pem_x509_certificates(text.encode())[0].not_valid_after_utc
    except (ValueError, x509.InvalidVersion):
        raise ValueError("expected PEM text, from -----BEGIN CERTIFICATE-----") from None


def _public_half(text: str) -> object:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        return load_pem_private_key(text.encode(), None).public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("expected the PEM text of a private key, with no passphrase") from None


Urls = Annotated[tuple[Annotated[str, AfterValidator(_url)], ...], BeforeValidator(f.words)]
Prefix = Annotated[str, AfterValidator(_prefix)]
Certificates = Annotated[f.ReferableText, AfterValidator(_certificates)]
PrivateKey = Annotated[SecretStr, AfterValidator(_private_key)]


def check_external_etcd(draft: Draft) -> None:
    if draft.raw(URLS) is None:
        for name in _COMPANIONS:
            if draft.raw((*AT, name)) is not None and not draft.problems.is_faulty(URLS):
                draft.problems.error((*AT, name), "has no effect without external_urls")
        return
    for name in _COMPANIONS:
        if draft.raw((*AT, name)) is None and not draft.problems.is_faulty((*AT, name)):
            draft.problems.error((*AT, name), "is required with external_urls")
    for key in draft.names(AT):
        if key[-1] not in (URLS[-1], *_COMPANIONS, "snapshot") and draft.raw(key):
            draft.problems.warn(key, "has no effect: lbforge neither runs nor backs up this etcd")
    for block in ("extra_args", "extra_args_array"):
        for key in draft.names(("services", "kube-api", block)):
            if owner := _OWNED_FLAGS.get(values.flag_name(str(key[-1]))):
                draft.problems.error(key, f"set services.etcd.{owner} instead")
    _check_pair(draft)


def _check_pair(draft: Draft) -> None:
    from cryptography import x509

    certificate, key = (draft.read((*AT, name), str) for name in ("cert", "key"))
    if not (certificate and key):
        return
    if x509.load_pem_x509_certificate(certificate.encode()).public_key() != _public_half(key):
        draft.problems.error((*AT, "key"), "is not the key of the first certificate in `cert`")
    now, end = datetime.now(UTC), _expiry(certificate)
    if end <= now + _WARNING_PERIOD:
        when = f"{'expired' if end <= now else 'expires'} on {end:%Y-%m-%d}"
        draft.problems.warn((*AT, "cert"), f"{when}; put a new one here and run `lbforge up`")
