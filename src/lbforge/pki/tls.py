"""TLS contexts for talking to a cluster."""

import secrets
import ssl
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from lbforge.pki.certificates import KeyPair


def client_context(ca: str, pair: KeyPair) -> ssl.SSLContext:
    """It judges a server as Kubernetes does, so it takes the authorities that people make."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    # Text around the certificates may be in any language.
    context.load_verify_locations(cadata=ca.encode("ascii", "ignore").decode())
    load_key_pair(context, pair)
    return context


def load_key_pair(context: ssl.SSLContext, pair: KeyPair) -> None:
    # `ssl` reads keys only from files. Encrypted, this one is useless if a crash leaves it there.
    password = secrets.token_hex(32).encode()
    key = serialization.load_pem_private_key(pair.key.encode(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "client.pem")
        path.write_bytes(pair.certificate.encode() + b"\n" + key)
        context.load_cert_chain(path, password=password)
