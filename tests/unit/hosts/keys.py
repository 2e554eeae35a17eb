"""Throwaway SSH keys, and hosts to use them on."""

import io

from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import ed25519
from paramiko import Ed25519Key

from lbforge.config.model import ClusterConfig, Node
from lbforge.hosts.ssh.routes import Router
from lbforge.progress import Progress

ADDRESS = "w1.example.com"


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


def certificate(key, signer, principal="ops", kind="USER", after=0, before=2**40):
    builder = s.SSHCertificateBuilder().public_key(key.public_key())
    builder = builder.type(s.SSHCertificateType[kind]).valid_principals([principal.encode()])
    return builder.valid_after(after).valid_before(before).sign(signer).public_bytes().decode()


def node(**settings):
    usual = {"address": ADDRESS, "hostname_override": "w1", "user": "ops", "role": "etcd"}
    return Node.model_validate(usual | settings)


def route(**settings):
    return Router(ClusterConfig(nodes=()), Progress()).to(node(**settings))


def line(key):
    return f"{key.get_name()} {key.get_base64()}"
