import base64
import json

import pytest
from cryptography import x509

from lbforge.plan.container import container_body
from lbforge.plan.hosts import plan_hosts
from tests.unit.plan.clusters import STATE, flags, make_cluster

KEYRING = STATE.keyring
CLUSTER = make_cluster(
    {"e": ["etcd"], "cp1": ["controlplane"], "w1": ["worker"], "w2": ["worker"]},
    authentication={"sans": ["api.example.com"]},
)
PLANS = plan_hosts(CLUSTER)
SECRETS = {
    **{f"{name} CA": pair.key for name, pair in KEYRING.authorities.items()},
    "service account": KEYRING.service_account_key,
    "encryption": KEYRING.encryption_key,
    "seed": KEYRING.seed,
}


def plain(file):
    """The content, with what a kubeconfig holds in base64 decoded."""
    if "client-key-data" not in file.content:
        return file.content
    user = json.loads(file.content)["users"][0]["user"]
    return "".join(base64.b64decode(value).decode() for value in user.values())


def files_on(host):
    for process in PLANS[host].processes.values():
        yield from (*process.files.values(), *process.live_files.values())


def certificate(host, process, name):
    return x509.load_pem_x509_certificate(
        plain(PLANS[host].processes[process].files[name]).encode()
    )


def keys_on(host):
    texts = (plain(file).partition("BEGIN PRIVATE KEY")[2] for file in files_on(host))
    return {text for text in texts if text}


@pytest.mark.parametrize(
    ("host", "held"),
    [("w1", set()), ("e", set()), ("cp1", {"kubernetes CA", "service account", "encryption"})],
)
def test_a_host_holds_only_the_cluster_secrets_that_its_role_needs(host, held):
    everything = "".join(map(plain, files_on(host)))
    assert {name for name, secret in SECRETS.items() if secret in everything} == held


def test_no_key_of_one_worker_is_on_another_host():
    assert len(keys_on("w1")) >= 4
    assert not keys_on("w1") & (keys_on("w2") | keys_on("cp1") | keys_on("e"))


def test_a_worker_has_nothing_from_the_etcd_authority_and_no_powerful_group():
    texts = [text for text in map(plain, files_on("w1")) if "BEGIN CERTIFICATE" in text]
    found = [x509.load_pem_x509_certificate(text.encode()) for text in texts]
    assert {c.issuer.rfc4514_string() for c in found} == {"CN=lbforge kubernetes CA"}
    groups = {a.value for c in found for a in c.subject if a.rfc4514_attribute_name == "O"}
    assert groups == {"system:nodes", "lbforge:agents", "lbforge:host:w1", "lbforge:host:w1:1"}


@pytest.mark.parametrize("host", PLANS)
def test_no_key_is_in_arguments_environment_labels_or_a_repr(host):
    plan = PLANS[host]
    bodies = [container_body(CLUSTER, plan.member, p) for p in plan.processes.values()]
    visible = json.dumps(bodies) + repr(plan) + repr(CLUSTER) + repr(STATE)
    lines = [line for key in (*keys_on(host), *SECRETS.values()) for line in key.split()]
    assert not [line for line in lines if len(line) > 30 and line in visible]


def test_every_file_with_a_key_is_marked_secret_and_is_for_root_alone():
    for file in files_on("cp1"):
        holds_key = "PRIVATE KEY" in plain(file) or KEYRING.encryption_key in file.content
        assert file.secret == holds_key
        assert file.mode & 0o077 == 0


def test_the_kubelet_is_its_own_node():
    subject = certificate("w1", "kubelet", "kubeconfig").subject
    assert (
        subject.rfc4514_string()
        == "CN=system:node:w1,O=lbforge:host:w1:1,O=lbforge:host:w1,O=system:nodes"
    )


def test_the_api_certificate_has_every_name_that_clients_use():
    extensions = certificate("cp1", "kube-apiserver", "server.crt").extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {str(name.value) for name in names} >= {
        *("192.0.2.2", "127.0.0.1", "localhost", "10.43.0.1", "api.example.com"),
        *("kubernetes.default.svc", "kubernetes.default.svc.cluster.local"),
    }


def test_the_api_server_is_secure_by_default():
    api = PLANS["cp1"].processes["kube-apiserver"]
    found = flags(api)
    assert "NodeRestriction" in found["enable-admission-plugins"]
    assert found.keys() >= {"kubelet-certificate-authority", "audit-log-path"}
    anonymous = json.loads(api.files["authentication.json"].content)["anonymous"]
    assert {rule["path"] for rule in anonymous["conditions"]} == {"/healthz", "/livez", "/readyz"}
    (encrypted,) = json.loads(api.files["encryption.json"].content)["resources"]
    assert encrypted["resources"] == ["secrets"]
    assert "identity" not in encrypted["providers"][0]


def test_etcd_and_the_kubelet_admit_no_stranger():
    etcd = flags(PLANS["e"].processes["etcd"])
    assert etcd["client-cert-auth"] == etcd["peer-client-cert-auth"] == "true"
    assert "http://" not in " ".join(etcd.values())
    kubelet = json.loads(PLANS["w1"].processes["kubelet"].files["config.json"].content)
    assert kubelet["authentication"]["anonymous"] == {"enabled": False}
    assert kubelet["authorization"] == {"mode": "Webhook"}
