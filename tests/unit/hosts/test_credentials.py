import base64
import subprocess
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import PrivateFormat

from lbforge.errors import InputError
from lbforge.hosts.ssh.certificates import kind_of
from lbforge.hosts.ssh.credentials import Credentials
from tests.ssh_agent import running_agent
from tests.unit.hosts.keys import certificate, private_text, public_text, route

KEYS = {
    "rsa": rsa.generate_private_key(65537, 2048),
    "ecdsa": ec.generate_private_key(ec.SECP384R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate(),
}
KEY = KEYS["ed25519"]
CERTIFICATE = certificate(KEY, KEYS["ecdsa"])


def load(**settings):
    identities = Credentials().offer_for(route(**settings)).identities
    return [f"{kind_of(i.blob)} {base64.b64encode(i.blob).decode()}" for i in identities]


def locked(key):
    return private_text(key, passphrase=b"sesame")


@pytest.fixture
def agent(monkeypatch):
    """Returns a function that adds keys to a real agent."""
    with running_agent() as path:
        monkeypatch.setenv("SSH_AUTH_SOCK", path)

        def add(*keys):
            for key in keys:
                subprocess.run(["ssh-add", "-q", "-"], input=private_text(key).encode(), check=True)

        yield add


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
    assert load(ssh_key_path=key_file) == [public_text(KEYS[kind])]


def test_an_inline_key_wins_over_a_path(key_file):
    assert load(ssh_key=private_text(KEY), ssh_key_path=key_file) == [public_text(KEY)]


@pytest.mark.parametrize("form", [PrivateFormat.OpenSSH, PrivateFormat.PKCS8])
def test_a_passphrase_is_asked_for_once(key_file, typing, form):
    key_file.write_text(private_text(KEY, form, b"sesame"))
    left = typing("sesame", "spare")
    for _ in range(2):
        assert load(ssh_key_path=key_file) == [public_text(KEY)]
    assert left == ["spare"]


@pytest.mark.parametrize(
    ("answer", "complaint"), [("wrong", "is wrong"), ("", "needs a passphrase")]
)
def test_a_wrong_passphrase_is_named(key_file, typing, answer, complaint):
    key_file.write_text(private_text(KEY, passphrase=b"sesame"))
    typing(answer)
    with pytest.raises(InputError, match=complaint):
        load(ssh_key_path=key_file)


UNUSABLE = {
    "missing": (None, "cannot read"),
    "public": (public_text(KEY), "is a public key"),
    "putty": ("PuTTY-User-Key-File-3: ssh-rsa", "PuTTY"),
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
    assert load() == [public_text(KEY)]


@pytest.mark.parametrize(("agent", "complaint"), [(False, "no usable"), (True, "no SSH agent")])
def test_having_no_key_is_an_input_error(agent, complaint):
    with pytest.raises(InputError, match=complaint):
        load(ssh_agent_auth=agent)


def test_a_certificate_beside_the_key_is_used(key_file):
    key_file.write_text(private_text(KEY))
    key_file.with_name("key-cert.pub").write_text(f"{CERTIFICATE} comment\n")
    assert load(ssh_key_path=key_file) == [CERTIFICATE, public_text(KEY)]


@pytest.mark.parametrize(
    "text",
    ["nonsense", certificate(ed25519.Ed25519PrivateKey.generate(), KEY)],
    ids=["none", "other"],
)
def test_what_is_no_certificate_of_the_key_is_refused(key_file, text):
    key_file.write_text(private_text(KEY))
    with pytest.raises(InputError, match="does not fit"):
        load(ssh_key_path=key_file, ssh_cert=text)


def test_a_locked_key_that_the_agent_holds_needs_no_passphrase(key_file, agent, typing):
    typing()
    agent(KEYS["rsa"], KEY)
    key_file.write_text(locked(KEY))
    assert load(ssh_key_path=key_file) == [public_text(KEY)]


def test_the_configs_key_goes_before_the_agents_and_the_usual_ones(dot_ssh, agent):
    agent(KEYS["rsa"], KEY)
    (dot_ssh / "work.pub").write_text(public_text(KEY))
    (dot_ssh / "signed").write_text(CERTIFICATE)
    (dot_ssh / "id_ecdsa").write_text(private_text(KEYS["ecdsa"]))
    config = (
        "IdentityFile ~/.ssh/gone\nIdentityFile ~/.ssh/work.pub\nCertificateFile ~/.ssh/signed\n"
    )
    (dot_ssh / "config").write_text(config)
    assert load() == [CERTIFICATE, *map(public_text, (KEY, KEYS["rsa"], KEYS["ecdsa"]))]

    (dot_ssh / "config").write_text(f"{config}IdentitiesOnly yes\nUser ops")
    assert load(user=None) == [CERTIFICATE, public_text(KEY)]
    assert load(ssh_agent_auth=True) == [CERTIFICATE, *map(public_text, (KEY, KEYS["rsa"]))]
    assert load(ssh_key=private_text(KEYS["ecdsa"])) == [public_text(KEYS["ecdsa"])]


def test_identities_only_leaves_a_file_with_a_user_its_other_keys(dot_ssh, agent):
    agent(KEYS["rsa"])
    (dot_ssh / "unrelated").write_text(private_text(KEY))
    (dot_ssh / "id_ecdsa").write_text(private_text(KEYS["ecdsa"]))
    (dot_ssh / "config").write_text("Host *\nIdentitiesOnly yes\nIdentityFile ~/.ssh/unrelated")
    assert load(user="ops") == [*map(public_text, (KEY, KEYS["rsa"], KEYS["ecdsa"]))]


def test_a_locked_key_of_the_config_may_be_skipped_and_is_asked_about_once(dot_ssh, agent, typing):
    agent(KEYS["rsa"])
    (dot_ssh / "work").write_text(locked(KEY))
    (dot_ssh / "config").write_text("IdentityFile ~/.ssh/work")
    left = typing("", "spare")
    assert load() == load() == [public_text(KEYS["rsa"])]
    assert left == ["spare"]


def test_identity_agent_picks_the_agent(dot_ssh, agent):
    agent(KEY)
    (dot_ssh / "config").write_text("IdentityAgent none")
    with pytest.raises(InputError, match="no usable"):
        load()
    (dot_ssh / "config").write_text("IdentityAgent ~/.ssh/gone")
    with pytest.raises(InputError, match="gone does not answer"):
        load(ssh_agent_auth=True)
