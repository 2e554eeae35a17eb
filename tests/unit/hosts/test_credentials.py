from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    PrivateFormat,
    SSHCertificateBuilder,
    SSHCertificateType,
)

from lbforge.config.model import SshTarget
from lbforge.errors import InputError
from lbforge.hosts.credentials import Credentials
from tests.unit.hosts.keys import line, private_text, public_text

KEYS = {
    "rsa": rsa.generate_private_key(65537, 2048),
    "ecdsa": ec.generate_private_key(ec.SECP384R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate(),
}
KEY = KEYS["ed25519"]


def load(credentials=None, **settings):
    target = SshTarget(address="w1.example.com", user="ops").model_copy(update=settings)
    return (credentials or Credentials()).keys_for("w1", target)


def certificate_for(key):
    builder = SSHCertificateBuilder().public_key(key.public_key()).type(SSHCertificateType.USER)
    builder = builder.valid_principals([b"ops"]).valid_after(0).valid_before(2**40)
    return builder.sign(KEYS["ecdsa"]).public_bytes().decode()


@pytest.fixture
def key_file(tmp_path):
    return tmp_path / "key"


@pytest.fixture
def typing(monkeypatch):
    """Puts the user at a terminal, with these answers. Returns those that are left."""

    def type_in(*answers):
        left = list(answers)
        monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True))
        monkeypatch.setattr("getpass.getpass", lambda _: left.pop(0))
        return left

    return type_in


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        *((kind, PrivateFormat.OpenSSH) for kind in KEYS),
        *((kind, PrivateFormat.PKCS8) for kind in KEYS),
        ("rsa", PrivateFormat.TraditionalOpenSSL),
    ],
)
def test_every_usual_key_format_loads(key_file, kind, form):
    key_file.write_text(private_text(KEYS[kind], form))
    assert [line(key) for key in load(ssh_key_path=key_file)] == [public_text(KEYS[kind])]


def test_an_inline_key_wins_over_a_path(key_file):
    target = SshTarget(address="w1.example.com", user="ops", ssh_key=private_text(KEY))
    (key,) = load(ssh_key=target.ssh_key, ssh_key_path=key_file)
    assert line(key) == public_text(KEY)


@pytest.mark.parametrize("form", [PrivateFormat.OpenSSH, PrivateFormat.PKCS8])
def test_a_passphrase_is_asked_for_once(key_file, typing, form):
    key_file.write_text(private_text(KEY, form, b"sesame"))
    left, credentials = typing("sesame", "spare"), Credentials()
    for _ in range(2):
        assert line(load(credentials, ssh_key_path=key_file)[0]) == public_text(KEY)
    assert left == ["spare"]


@pytest.mark.parametrize("answer", ["wrong", ""])
def test_a_wrong_passphrase_is_named(key_file, typing, answer):
    key_file.write_text(private_text(KEY, passphrase=b"sesame"))
    typing(answer)
    with pytest.raises(InputError, match="passphrase is wrong"):
        load(ssh_key_path=key_file)


UNUSABLE = {
    "missing": (None, "cannot read"),
    "public": (public_text(KEY), "is not an RSA"),
    "truncated": (private_text(KEY)[:120], "is not an RSA"),
    "locked": (private_text(KEY, passphrase=b"sesame"), "no terminal"),
}


@pytest.mark.parametrize("fault", UNUSABLE)
def test_an_unusable_key_is_an_input_error_that_names_the_file(key_file, fault, monkeypatch):
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: False))
    text, complaint = UNUSABLE[fault]
    if text:
        key_file.write_text(text)
    with pytest.raises(InputError, match=complaint) as error:
        load(ssh_key_path=key_file)
    assert str(key_file) in error.value.message


def test_the_usual_keys_are_tried_and_a_locked_spare_is_not_asked_about(dot_ssh, typing):
    (dot_ssh / "id_ed25519").write_text(private_text(KEY))
    (dot_ssh / "id_rsa").write_text(private_text(KEYS["rsa"], passphrase=b"sesame"))
    typing("sesame")
    assert [line(key) for key in load()] == [public_text(KEY)]


@pytest.mark.parametrize(("agent", "complaint"), [(False, "no usable"), (True, "no SSH agent")])
def test_having_no_key_is_an_input_error(agent, complaint):
    with pytest.raises(InputError, match=complaint):
        load(ssh_agent_auth=agent)


def test_a_certificate_beside_the_key_is_used(key_file):
    key_file.write_text(private_text(KEY))
    key_file.with_name("key-cert.pub").write_text(certificate_for(KEY) + "\n")
    (key,) = load(ssh_key_path=key_file)
    assert key.public_blob.key_type == "ssh-ed25519-cert-v01@openssh.com"


def test_what_is_no_certificate_is_refused(key_file):
    key_file.write_text(private_text(KEY))
    with pytest.raises(InputError, match="does not fit"):
        load(ssh_key_path=key_file, ssh_cert="nonsense")
