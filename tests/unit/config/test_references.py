import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from typer.testing import CliRunner

from lbforge.cli.main import app
from lbforge.cluster.config_copy import travelling_copy
from lbforge.config.loader import parse_config
from lbforge.config.rke.convert import migrate

BASTION = "bastion_host:\n  address: b\n  user: u\n  ssh_key: %s\n"
S3 = """
nodes: [{address: a, user: u, role: [etcd, controlplane], ssh_key: inline-key}]
images: {mirror: {from_env: MIRROR}}
services:
  etcd:
    backup_config:
      s3backupconfig:
        bucket_name: b
        access_key: {from_env: S3_ID}
        secret_key: {from_file: s3/secret}
"""


def key_of(config):
    return config.bastion_host.ssh_key.get_secret_value()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("saved", "meant"),
    [(" p w \r\n", " p w "), ("pw\n\n", "pw"), ("a\r\nb", "a\nb\n"), ("a\nb\n", "a\nb\n")],
)
def test_a_file_and_a_variable_give_the_same(load, tmp_path, monkeypatch, encoding, saved, meant):
    (tmp_path / "key").write_bytes(saved.encode(encoding))
    monkeypatch.setenv("KEY", saved)
    assert key_of(load(BASTION % "{from_file: key}", tmp_path / "c.yml")) == meant
    assert key_of(load(BASTION % "{from_env: KEY}")) == meant


def test_text_is_never_expanded(load, monkeypatch):
    monkeypatch.setenv("KEY", "other")
    assert key_of(load(BASTION % "a${KEY}")) == "a${KEY}"
    assert key_of(load(BASTION % "'{from_env: KEY}'")) == "{from_env: KEY}"
    assert load("services: {etcd: {extra_args: {from_env: KEY}}}").services.etcd.extra_args == {
        "from-env": "KEY"
    }


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("{from_env: LBFORGE_UNSET}", "the environment variable LBFORGE_UNSET is not set"),
        ("{from_env: EMPTY}", "the environment variable EMPTY is empty"),
        ("{from_env: LATIN}", "is not UTF-8"),
        ("{from_env: hunter2!}", "takes the name of a variable"),
        ("{from_file: gone}", "cannot read /site/gone: No such file"),
        ("{from_file: /dev/zero}", "larger than the limit"),
        ('{from_file: "hunter2\\nx"}', "expected the path of a file"),
        ("{from_env: A, from_file: b}", "expected text, {from_env: NAME} or"),
        ("{env: A}", "expected text"),
        ("{from_env: }", "expected text"),
    ],
)
def test_a_bad_reference_is_one_error_with_its_line(errors, monkeypatch, reference, expected):
    monkeypatch.setenv("EMPTY", "\n")
    monkeypatch.setenv("LATIN", os.fsdecode(b"hunter2\xe9"))
    (error,) = errors(BASTION % reference)
    assert error.startswith("cluster.yml:4: bastion_host.ssh_key: ")
    assert expected in error
    assert "hunter2" not in error


def test_a_pipe_serves_every_node_that_names_it(load):
    reading, writing = os.pipe()
    os.write(writing, b"key\n")
    os.close(writing)
    config = load(
        f"x-n: &n {{user: u, role: etcd controlplane, ssh_key: {{from_file: /dev/fd/{reading}}}}}\n"
        "nodes: [{<<: *n, address: a}, {<<: *n, address: b}]"
    )
    os.close(reading)
    assert [node.ssh_key.get_secret_value() for node in config.nodes] == ["key", "key"]


def test_validate_can_do_without_secrets_and_still_checks_the_rest(tmp_path):
    def validate(*options):
        result = CliRunner().invoke(app, ["validate", f"--config={path}", "-ojson", *options])
        return result.exit_code, json.loads(result.stdout)

    (path := tmp_path / "c.yml").write_text(S3)
    code, report = validate()
    assert (code, len(report["error"]["details"])) == (2, 3)
    code, report = validate("--skip-secrets")
    assert (code, report["unread"][0], len(report["unread"])) == (0, "images.mirror", 3)
    path.write_text(S3.replace("from_env: S3_ID", "from_nev: S3_ID").replace("name: b", "name: /"))
    code, report = validate("--skip-secrets")
    assert (code, len(report["error"]["details"])) == (2, 2)


def test_a_snapshots_copy_has_the_references_and_works_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("S3_ID", "the-id")
    monkeypatch.setenv("MIRROR", "https://mirror.example.com/the-token")
    for site in ("here", "there"):
        (tmp_path / site / "s3").mkdir(parents=True)
        (tmp_path / site / "s3/secret").write_text(f"secret-{site}\n")
    copy = travelling_copy(parse_config(S3, tmp_path / "here/c.yml"))
    assert not any(word in copy for word in ("the-id", "the-token", "secret-here", "ssh_key"))
    bucket = parse_config(copy, tmp_path / "there/c.yml").services.etcd.backup_config.s3backupconfig
    assert bucket.secret_key.get_secret_value() == "secret-there"


EVERY_SECRET = """
nodes: [{address: a, user: u, role: [controlplane, worker], ssh_key: %(text)s}]
private_registries: [{url: r.example.com, user: u, password: %(text)s}]
proxy: {url: "http://p.example.com:3128", user: u, password: %(text)s}
authentication: {strategy: x509|webhook, webhook: {config_file: %(kubeconfig)s}}
services:
  etcd:
    external_urls: [e.example.com]
    path: /prod
    ca_cert: %(certificate)s
    cert: %(certificate)s
    key: %(key)s
  kube-api:
    secrets_encryption_config:
      custom_config:
        resources:
        - resources: [secrets]
          providers: [{aescbc: {keys: [{name: k, secret: %(text)s}]}}, {identity: {}}]
"""


@pytest.fixture
def secrets(monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=etcd"), datetime.now(UTC)
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(99))
    values = {
        "text": "hunter22" * 4,
        "kubeconfig": "clusters: [hunter22]\nusers: []\n",
        "certificate": unsigned.sign(key, SHA256()).public_bytes(Encoding.PEM).decode(),
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
    }
    for variable, value in values.items():
        monkeypatch.setenv(variable, value)
    return values


def test_every_secret_means_the_same_by_reference_and_stays_out_of_snapshots(load, secrets):
    inline = load(EVERY_SECRET % {name: json.dumps(value) for name, value in secrets.items()})
    text = EVERY_SECRET % {name: f"{{from_env: {name}}}" for name in secrets}
    for same in (load(text), parse_config(travelling_copy(load(text)), Path("c.yml"))):
        assert dict(same) == dict(inline)
    for copy in map(travelling_copy, (inline, load(text))):
        assert not any(word in copy for word in ("hunter22", "PRIVATE KEY", "***"))
    assert parse_config(text, Path("c.yml"), read_secrets=False).nodes
    assert migrate(text, Path("c.yml")).text.startswith(text)
