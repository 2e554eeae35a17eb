"""Throwaway SSH keys."""

import io

from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import ed25519
from paramiko import Ed25519Key


def private_text(key, form=s.PrivateFormat.OpenSSH, passphrase=None):
    if passphrase is None:
        locking = s.NoEncryption()
    elif form is s.PrivateFormat.OpenSSH:
        locking = form.encryption_builder().kdf_rounds(1).build(passphrase)
    else:
        locking = s.BestAvailableEncryption(passphrase)
    return key.private_bytes(s.Encoding.PEM, form, locking).decode()


def public_text(key):
    return key.public_key().public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH).decode()


def new_private_text():
    return private_text(ed25519.Ed25519PrivateKey.generate())


def new_host_key():
    return Ed25519Key.from_private_key(io.StringIO(new_private_text()))


def line(key):
    return f"{key.get_name()} {key.get_base64()}"
