import hashlib
import ssl
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from cryptography import x509

from lbforge.pki.certificates import Subject
from lbforge.pki.keyring import new_keyring
from lbforge.pki.tls import client_context
from tests.unit.plan.clusters import STATE

SERVER = Subject("cp1", "kube-apiserver", server_names=("localhost", "192.0.2.1"), client=False)
CLIENT = Subject("w1", "system:node:w1", group="system:nodes")


@pytest.fixture(scope="module")
def keyring():
    return new_keyring()


@pytest.fixture
def handshake(keyring, tmp_path):
    """A mutual TLS handshake in memory. Returns the client's subject as the server sees it."""

    def run(server_pair, client_pair, name="localhost"):
        (tmp_path / "server.pem").write_text(server_pair.certificate + server_pair.key)
        serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=keyring.ca())
        serving.load_cert_chain(tmp_path / "server.pem")
        serving.verify_mode = ssl.CERT_REQUIRED
        asking = client_context(keyring.ca(), client_pair)
        for context in (serving, asking):
            context.verify_flags |= ssl.VERIFY_X509_STRICT
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        server = serving.wrap_bio(up, down, server_side=True)
        client = asking.wrap_bio(down, up, server_hostname=name)
        for side in (client, server) * 3:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
        return dict(part for (part,) in server.getpeercert()["subject"])

    return run


@pytest.mark.parametrize("name", ["localhost", "192.0.2.1"])
def test_derived_certificates_verify_both_ways(keyring, handshake, name):
    seen = handshake(keyring.issue(SERVER), keyring.issue(CLIENT), name)
    assert seen == {"organizationName": "system:nodes", "commonName": "system:node:w1"}


def test_a_certificate_is_good_only_for_its_names_its_use_and_its_authority(keyring, handshake):
    server, client = keyring.issue(SERVER), keyring.issue(CLIENT)
    with pytest.raises(ssl.SSLError, match="mismatch"):
        handshake(server, client, "192.0.2.2")
    with pytest.raises(ssl.SSLError, match="purpose"):
        handshake(server, server)
    with pytest.raises(ssl.SSLError, match="issuer"):
        handshake(server, keyring.issue(CLIENT, "etcd"))


def test_every_holder_authority_and_seed_gives_another_key(keyring):
    pairs = [
        keyring.issue(CLIENT),
        keyring.issue(CLIENT, "etcd"),
        keyring.issue(replace(CLIENT, holder="w2")),
        keyring.issue(replace(CLIENT, common_name="other")),
        replace(keyring, seed="other").issue(CLIENT),
    ]
    assert len({pair.key for pair in pairs}) == len(pairs)


def test_a_host_whose_clock_is_behind_accepts_a_new_certificate(keyring):
    certificate = x509.load_pem_x509_certificate(keyring.issue(CLIENT).certificate.encode())
    assert certificate.not_valid_before_utc <= keyring.issued_at - timedelta(minutes=30)


@pytest.mark.parametrize(
    ("subject", "authority", "digest"),
    [
        (SERVER, "kubernetes", "0095b1f2f9cbf1e440d52c3c82378b26"),
        (CLIENT, "kubernetes", "1aece5e30cf715439343595feb4cfded"),
        (CLIENT, "etcd", "668ab6bdf36ff769c0efddd0b7cef711"),
    ],
)
def test_a_format_1_state_gives_the_same_bytes_in_every_release(subject, authority, digest):
    """Other bytes would replace every container of every cluster. Never update these digests."""
    pair = STATE.keyring.issue(subject, authority)
    assert hashlib.sha256((pair.certificate + pair.key).encode()).hexdigest()[:32] == digest


def test_a_long_node_name_is_issued_in_silence():
    script = (
        "from lbforge.pki.keyring import Subject, new_keyring\n"
        "print(new_keyring().issue(Subject('n', 'system:node:' + 'n' * 63)).certificate)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == ""
    assert "BEGIN CERTIFICATE" in done.stdout
