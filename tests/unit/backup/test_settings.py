import json
import os
import socket
from pathlib import Path

import pyrage
import pytest
from typer.testing import CliRunner

from lbforge.cli.main import app
from lbforge.cli.s3_flags import NO_S3, S3Flags
from lbforge.cluster.config_copy import travelling_copy
from lbforge.config.loader import parse_config
from lbforge.config.rke.convert import migrate
from lbforge.engine.etcd.snapshot_inputs import pack
from lbforge.errors import InputError
from lbforge.services.backup import is_recurring
from tests.unit.plan.clusters import STATE, config_text, make_config

IDENTITY = pyrage.x25519.Identity.generate()
S3 = {"bucket_name": "backups", "access_key": "hidden-1", "secret_key": "hidden-2"}


def configured(**settings):
    return make_config(services={"etcd": {"backup_config": settings}})


def flags(**given):
    return S3Flags(**dict.fromkeys(S3Flags.__annotations__) | {"s3": True} | given)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"interval_hours": "6h"}, "interval_hours: expected a number"),
        ({"interval_hours": "nan"}, "interval_hours: must be"),
        ({"retention": -1}, "retention: must be at least 1"),
        ({"encrypt_to": str(IDENTITY)}, "this is a secret key"),
        ({"encrypt_to": str(IDENTITY.to_public())[:-1]}, "expected a public key"),
        ({"encrypt_to": "false"}, "starts with age1, or none"),
        ({"encrypt_to": ["none", str(IDENTITY.to_public())]}, "either public keys or none"),
        ({"s3backupconfig": S3 | {"secret_key": ""}}, "give both access_key and secret_key"),
        ({"s3backupconfig": S3 | {"access_key": None}}, "give both access_key and secret_key"),
        ({"s3backupconfig": {"bucket_name": "b", "session_token": "hidden-3"}}, "give both"),
        ({"s3backupconfig": S3 | {"endpoint": "s3.example.com/backups"}}, "no login, bucket or"),
        *(
            ({"s3backupconfig": S3 | {"endpoint": e}}, "endpoint: is blank")
            for e in ("", " ", None)
        ),
        ({"s3backupconfig": S3 | {"endpoint": "http://minio_1:9000"}}, "no _ in a host's name"),
        ({"s3backupconfig": S3 | {"region": "eu_west"}}, "region: expected a region"),
        ({"s3backupconfig": S3 | {"folder": "a/../b"}}, "folder: expected a path"),
        ({"s3backupconfig": S3 | {"custom_ca": "/etc/ca.pem"}}, "certificates in PEM"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_quoted(settings, message):
    with pytest.raises(InputError, match=message) as raised:
        configured(**settings)
    assert "hidden-" not in str(raised.value)
    assert str(IDENTITY) not in str(raised.value)


@pytest.mark.parametrize(
    ("etcd", "recurring"),
    [
        ({}, True),
        ({"snapshot": True, "creation": "12h", "backup_config": {"safe_timestamp": True}}, True),
        ({"backup_config": {"s3backupconfig": {"endpoint": "", "access_key": ""}}}, True),
        ({"snapshot": False}, False),
        ({"backup_config": {"enabled": False}}, False),
    ],
)
def test_rkes_switches(etcd, recurring):
    assert is_recurring(make_config(services={"etcd": etcd})) is recurring


def test_a_migration_does_not_turn_a_blank_endpoint_into_amazons():
    backups = {"s3backupconfig": S3 | {"endpoint": "", "folder": ""}}
    with pytest.raises(InputError, match="endpoint: is blank"):
        migrate(config_text(services={"etcd": {"backup_config": backups}}), Path("cluster.yml"))


def test_the_copy_of_a_file_with_keys_does_not_fall_back_on_an_instance_role(monkeypatch):
    copy = travelling_copy(configured(s3backupconfig=S3))
    with pytest.raises(InputError, match="AWS_ACCESS_KEY_ID"):
        parse_config(copy, Path("cluster.yml"))
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"AWS_{name}", "ambient")
    bucket = NO_S3.bucket(parse_config(copy, Path("cluster.yml")))
    assert (bucket.access_key, bucket.secret_key) == ("ambient", "ambient")


def test_no_secret_of_the_cluster_file_travels_and_the_rest_is_a_cluster_file():
    config = make_config(
        {"all": {"role": ["etcd", "controlplane"], "ssh_key": "hidden-3", "labels": {"a": "b"}}},
        bastion_host={"address": "192.0.2.9", "user": "ops", "ssh_key": "hidden-4"},
        services={"etcd": {"backup_config": {"s3backupconfig": S3}}},
        images={"mirror": "https://me:hidden-5@mirror.example.com"},
        addons_include=["https://me:hidden-6@example.com/a.yml"],
        **{"x-anchors": "hidden-7"},
    )
    text = pack(config, STATE).members["cluster.yml"].decode()
    assert "hidden-" not in text
    document = json.loads(text)
    document["services"]["etcd"]["backup_config"]["s3backupconfig"] |= S3
    again = parse_config(json.dumps(document), Path("cluster.yml"))
    assert (again.nodes[0].labels, again.services) == ({"a": "b"}, config.services)


def test_with_a_public_key_the_hosts_get_nothing_that_they_can_read():
    config = configured(encrypt_to=str(IDENTITY.to_public()))
    kit = pack(config, STATE)
    assert all(content.startswith(b"age-encryption.org/v1") for content in kit.members.values())
    assert STATE.keyring.seed in pyrage.decrypt(kit.members["cluster.lbstate"], [IDENTITY]).decode()
    assert kit.fingerprint == pack(config, STATE).fingerprint
    assert kit.fingerprint != pack(configured(), STATE).fingerprint


@pytest.mark.parametrize("written", ["none", "None", ["none"]])
def test_none_allows_uploads_and_encrypts_nothing(written):
    config = configured(encrypt_to=written, s3backupconfig=S3)
    assert config.services.etcd.backup_config.may_upload
    assert pack(config, STATE).recipients == []
    assert not config.warnings


def test_flags_win_over_the_file_and_the_file_over_the_environment(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ambient")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "ambient")
    bucket = flags(region="eu-west-1", secret_key="given").bucket(configured(s3backupconfig=S3))
    assert (bucket.access_key, bucket.secret_key) == ("hidden-1", "given")
    assert bucket.url == "https://s3.eu-west-1.amazonaws.com"
    assert flags(bucket_name="other").bucket(configured()).secret_key == "ambient"


def test_a_session_token_goes_only_with_its_own_keys(monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", "ambient")
    temporary = configured(s3backupconfig=S3 | {"session_token": "filed"})
    assert flags(bucket_name="b").bucket(configured()).session_token == "ambient"
    assert flags().bucket(configured(s3backupconfig=S3)).session_token is None
    assert flags().bucket(temporary).session_token == "filed"
    assert flags(access_key="a", secret_key="s").bucket(temporary).session_token is None


def test_rkes_blank_keys_mean_the_instances_role():
    config = configured(s3backupconfig=S3 | {"access_key": "", "secret_key": ""})
    assert flags().bucket(config).access_key is None


@pytest.mark.parametrize(
    ("endpoint", "region"),
    [
        ("s3.eu-west-1.amazonaws.com", "eu-west-1"),
        ("s3-ap-southeast-2.amazonaws.com:443", "ap-southeast-2"),
        ("s3.dualstack.cn-northwest-1.amazonaws.com.cn", "cn-northwest-1"),
        ("s3-fips-us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("bucket.vpce-1a2b-3c4d.s3.eu-central-2.vpce.amazonaws.com", "eu-central-2"),
        ("s3.eusc-de-east-1.amazonaws.eu", "eusc-de-east-1"),
        ("s3-external-1.amazonaws.com", "us-east-1"),
        ("s3.eu-west-1.example.com", "us-east-1"),
    ],
)
def test_an_endpoint_of_amazons_names_its_region(endpoint, region):
    bucket = flags(endpoint=endpoint).bucket(configured(s3backupconfig=S3))
    assert (bucket.url, bucket.region) == (f"https://{endpoint}", region)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("snapshot-save --name ../x", 2, "cannot be a snapshot's name"),
        ("snapshot-save --name before-rollout-20260101T000000Z", 2, "choose another"),
        ("snapshot-save --file /nowhere/x.zip", 2, "a directory that exists"),
        ("snapshot-save --bucket-name b", 2, "--bucket-name has no effect without --s3"),
        ("snapshot-list --s3 --bucket-name b --access-key a", 2, "give both access_key and"),
        ("snapshot-list --s3 --bucket-name b --s3-endpoint=", 2, "--s3-endpoint: is blank"),
        ("snapshot-list --s3", 2, "--bucket-name: is required"),
        ("snapshot-save --s3 --bucket-name b --access-key a --secret-key s", 3, "encrypt_to: none"),
        (f"snapshot-save --file {os.devnull}", 3, "pass --force"),
        ("snapshot-save", 3, "there is no cluster yet"),
        ("defrag", 3, "there is no cluster yet"),
        ("snapshot-restore --yes", 2, "give either --name"),
        ("snapshot-restore --yes --file /nowhere/x.zip", 2, "no such file"),
        ("snapshot-restore --name x", 3, "pass --yes"),
    ],
)
def test_bad_usage_is_refused_before_any_host_is_asked(
    tmp_path, monkeypatch, arguments, status, message
):
    monkeypatch.setattr(socket, "create_connection", None)
    (tmp_path / "cluster.yml").write_text(config_text())
    done = CliRunner().invoke(app, ["etcd", *arguments.split(), f"--config={tmp_path}/cluster.yml"])
    assert (done.exit_code, message in done.output) == (status, True), done.output
