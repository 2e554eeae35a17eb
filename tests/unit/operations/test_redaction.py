import base64
import json
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from lbforge.config.addons import read_addons
from lbforge.config.fields import Section
from lbforge.operations.support.collect import shown_container
from lbforge.operations.support.redaction import Redactor
from lbforge.operations.support.secrets import known_secrets, shown_settings
from lbforge.pki.encryption import Encryption
from lbforge.pki.keyring import Issuance, now
from tests.lab.bundles import leaks, secrets_of
from tests.unit.plan.clusters import FORMAT_1, STATE, make_config

SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "db"},
    "stringData": {"url": "user: me\ntoken: planted-in\nx: planted-in-a-whole-file\n"},
    "data": {"password": base64.b64encode(b"planted-in-data").decode()},
}
S3 = {"bucket_name": "backups", "access_key": "planted-access", "secret_key": "planted-secret"}
SETTINGS = {
    "addons": yaml.safe_dump(SECRET),
    "addons_include": ["https://me:planted%40login@example.com/a.yml?sig=planted-in-a-query"],
    "services": {
        "etcd": {"backup_config": {"s3backupconfig": S3}},
        "kubelet": {"extra_env": ["WORD=planted-in-env", "PIN=9731"]},
        "kube-api": {
            "extra_args": {"oidc-client-secret": "planted-in-a-flag", "v": "2"},
            "extra_args_array": {"my-token": ["planted-in-an-array"]},
        },
    },
}
PLANTED = {
    *("planted-in-a-whole-file", "planted-in-data", "planted-access", "planted-secret"),
    *("planted@login", "planted-in-a-query", "planted-in-env"),
    *("planted-in-a-flag", "planted-in-an-array", "planted-in"),
}


def test_the_settings_show_their_shape_and_no_secret_however_short():
    config = make_config(**SETTINGS)
    shown = shown_settings(config, read_addons(config, fetch_urls=False))
    text = json.dumps(Redactor([]).document(shown))
    assert "planted" not in text
    assert shown["services"]["kubelet"]["extra_env"] == ["WORD=(hidden)", "PIN=(hidden)"]
    assert shown["services"]["kube-api"]["extra_args"]["v"] == "2"
    assert shown["addons"] == ["Secret db"]


def test_every_secret_of_the_file_and_the_state_is_taken_out_of_a_log(tmp_path):
    config = make_config(**SETTINGS)
    keyring = replace(
        STATE.keyring,
        renewals={"etcd": Issuance("planted-seed", now(), 60)},
        other_encryption_keys={"key0": "planted-old-key"},
    )
    addons = read_addons(config, fetch_urls=False)
    provider = {"aescbc": {"keys": [{"name": "old", "secret": "planted-scheme"}]}}
    former = Encryption(([{"resources": ["secrets"], "providers": [provider]}],))
    redactor = Redactor(
        known_secrets(config, replace(STATE, keyring=keyring, encryption=former), addons)
    )
    (tmp_path / "empty.yml").touch()
    secrets = secrets_of(FORMAT_1, tmp_path / "empty.yml") | PLANTED
    secrets |= {"planted-seed", "planted-old-key", "planted-scheme"}
    log = "".join(f"secrets: {secret} at 192.0.2.1\n" for secret in secrets)
    assert leaks(log, secrets) == secrets
    assert set(redactor.text(log).splitlines()) == {"secrets: (hidden) at 192.0.2.1"}


def test_a_secret_in_a_key_that_does_not_exist_yet_is_known_by_its_type():
    class Later(Section):
        logins: dict[str, tuple[SecretStr, ...]]

    later = Later(logins={"a": ("planted-later",)})
    assert known_secrets(later, None, []) == {"planted-later"}
    assert shown_settings(later, [])["logins"] == {"a": ["(hidden)"]}


@given(st.text('abcXYZ019é"\\/ ', min_size=8).map(lambda s: f"<{s}>"), st.binary(), st.binary())
def test_a_secret_is_found_at_any_offset_in_base64_and_in_json(secret, before, after):
    redactor = Redactor([secret])
    assert "(hidden)" in redactor.text(base64.b64encode(before + secret.encode() + after).decode())
    assert redactor.text(json.dumps(secret)) == '"(hidden)"'


@pytest.mark.parametrize(
    "unknown",
    [
        "-----BEGIN EC PRIVATE KEY-----\nplanted\n-----END EC PRIVATE KEY-----",
        "eyJhbGciOiJSUzI1NiJ9.planted.planted",
        "Authorization: Bearer planted-planted-planted",
        "https://me:planted@proxy.example.com",
    ],
)
def test_what_looks_like_a_secret_goes_too(unknown):
    assert "planted" not in Redactor([]).text(f"said {unknown} and")


@pytest.mark.parametrize(
    ("end", "kept"), [(["-----END EC PRIVATE KEY-----", "after"], ["after"]), ([], [])]
)
def test_a_key_in_a_log_with_timestamps_goes_whole(end, kept):
    def log(*lines):
        return "\n".join(f"2026-01-02T03:04:05.000000000Z {line}" for line in lines)

    text = log("before", "-----BEGIN EC PRIVATE KEY-----", "planted", "planted", *end)
    redacted = log("before", "(hidden)", *kept)
    assert Redactor([]).text(text) == redacted
    assert Redactor([]).document({"a": text, "b": "next"}) == {"a": redacted, "b": "next"}


def test_a_container_keeps_no_secret_that_the_file_has_forgotten():
    command = ["--oidc-client-secret=planted", "--v=2"]
    container = {
        "Args": command,
        "Config": {"Entrypoint": None, "Cmd": command, "Env": ["A=planted"]},
    }
    text = json.dumps(shown_container(container))
    assert "planted" not in text
    assert "--v=2" in text


def test_encryption_keys_and_the_logins_of_registries_and_proxies_are_known():
    key = base64.b64encode(b"k" * 32).decode()
    providers = [{"aescbc": {"keys": [{"name": "one", "secret": key}]}}]
    custom = {"resources": [{"resources": ["secrets"], "providers": providers}]}
    config = make_config(
        services={"kube-api": {"secrets_encryption_config": {"custom_config": custom}}},
        private_registries=[{"user": "u", "password": "for-the-registry"}],
        proxy={"url": "p.example:3128", "user": "u", "password": "for-the-proxy"},
    )
    assert {key, "for-the-registry", "for-the-proxy"} <= set(known_secrets(config, None, ()))
