"""`config migrate` keeps versions, files and protections, or says what became of them."""

import pytest

from lbforge.config.releases import DEFAULT_KUBERNETES
from lbforge.config.rke.convert import migrate
from lbforge.errors import InputError
from tests.unit.config.conftest import ONE_NODE
from tests.unit.config.test_migrate import PATH, converted


def notes(text):
    return migrate(f"{text}\n{ONE_NODE}", PATH).notes


@pytest.mark.parametrize(
    ("stated", "image", "version", "words"),
    [
        ("", "rancher/hyperkube:v1.32.5-rancher1", "v1.32.5", "system_images.kubernetes"),
        ("v1.33.1", "r.example.com:5000/k8s:v1.32.5", "v1.32.5", "system_images.kubernetes"),
        ("", "rancher/hyperkube:v1.20.15-rancher1", DEFAULT_KUBERNETES, "'v1.20.15' is not"),
    ],
)
def test_the_image_decides_the_version(stated, image, version, words):
    text = f"kubernetes_version: '{stated}'\nsystem_images: {{kubernetes: '{image}'}}"
    data, messages = converted(text)
    assert data["kubernetes_version"] == version
    assert words in messages["kubernetes_version"]


def test_another_etcd_is_named():
    _, messages = converted("system_images: {etcd: 'rancher/mirrored-coreos-etcd:v3.5.12'}")
    assert "etcd 3.5.12 becomes 3.6." in messages["system_images.etcd"]


@pytest.mark.parametrize(
    ("text", "loss"),
    [
        ("network: {plugin: flannel, options: {flannel_backend_type: wireguard}}", "NOT encrypted"),
        ("network: {options: {canal_flannel_backend_type: ipsec}}", "NOT encrypted"),
        ("network: {plugin: weave, weave_network_provider: {password: hunter2}}", "NOT encrypted"),
        ("network: {plugin: calico}", "NOT enforced"),
        ("services: {kube-api: {pod_security_policy: true}}", "privileged"),
        (
            "services: {kube-api: {extra_args: {enable-admission-plugins: PodSecurityPolicy}}}",
            "privileged",
        ),
        ("services: {kube-api: {extra_args: {bind-address: 192.0.2.1}}}", "more addresses"),
        ("services: {kubelet: {extra_args: {config: /k}}}", "restrictions in that file"),
        ("services: {etcd: {uid: 52034}}", "as root"),
    ],
)
def test_a_lost_protection_is_named(text, loss):
    found = notes(text)
    assert any(note.startswith("LESS SECURE") and loss in note for note in found)
    assert "hunter2" not in str(found)


def test_plain_flannel_loses_none():
    found = notes("network: {plugin: flannel, options: {flannel_backend_type: vxlan}}")
    assert not [note for note in found if "LESS SECURE" in note]


@pytest.mark.parametrize("name", ["kube-ca.pem", "kube-oidc-ca.pem"])
def test_a_file_that_lbforge_does_not_supply_is_mounted(name):
    path = f"/etc/kubernetes/ssl/{name}"
    text = (
        f"prefix_path: /opt/rke\nservices: {{kube-api: {{extra_args: {{oidc-ca-file: {path}}}}}}}"
    )
    assert converted(text)[0]["services"]["kube-api"] == {
        "extra_args": {"oidc-ca-file": path},
        "extra_binds": [f"/opt/rke{path}:{path}:ro"],
    }
    assert any(f"put /opt/rke{path} on the hosts" in note for note in notes(text))


@pytest.mark.parametrize(
    ("service", "before", "after"),
    [
        ("kubelet", "resolv-conf: /host/etc/resolv.conf", {}),
        ("kubelet", "resolv-conf: /host/etc/pods.conf", {"resolv-conf": "/etc/pods.conf"}),
        ("kube-api", "authorization-mode: RBAC", {"authorization-mode": "Node,RBAC"}),
        (
            "etcd",
            "election-timeout: 9000",
            {"election-timeout": "9000", "heartbeat-interval": "500"},
        ),
        ("etcd", "election-timeout: 1000", {"election-timeout": "1000"}),
    ],
)
def test_a_flag_keeps_its_meaning(service, before, after):
    data, _ = converted(f"services: {{{service}: {{extra_args: {{{before}}}}}}}")
    assert data.get("services", {}).get(service, {}).get("extra_args", {}) == after


def test_only_rkes_own_key_leaves_a_list():
    keys = "[/etc/kubernetes/ssl/kube-service-account-token-key.pem, /k]"
    text = f"services: {{kube-api: {{extra_args_array: {{service-account-key-file: {keys}}}}}}}"
    api = converted(text)[0]["services"]["kube-api"]
    assert api == {"extra_args_array": {"service-account-key-file": ["/k"]}}


def test_a_variable_becomes_a_reference():
    data, _ = converted("private_registries: [{url: r.example.com, user: u, password: '${PW}'}]")
    assert data["private_registries"][0]["password"] == {"from_env": "PW"}


@pytest.mark.parametrize(
    "text",
    [
        "private_registries: [{url: '', user: u, password: p}]",
        "services: {kube-api: {extra_args: {anonymous-auth: '${OPEN}'}}}",
    ],
)
def test_what_is_unclear_is_not_dropped(text):
    with pytest.raises(InputError, match="only you can decide"):
        converted(text)


def test_a_flag_that_is_refused_leaves_no_mount():
    data, _ = converted("services: {kube-api: {extra_args: {tls-cert-file: /etc/kubernetes/a}}}")
    assert "services" not in data


def with_file(key, enabled, flag, name):
    given = f"{key}: {{enabled: {enabled}}}, extra_args: {{{flag}: /etc/kubernetes/{name}}}"
    return f"services: {{kube-api: {{{given}}}}}"


@pytest.mark.parametrize(
    ("key", "flag", "name"),
    [
        ("audit_log", "audit-policy-file", "audit-policy.yaml"),
        ("event_rate_limit", "admission-control-config-file", "admission.yaml"),
    ],
)
def test_a_file_is_the_users_own_where_its_key_is_off(key, flag, name):
    off, on = (
        converted(with_file(key, enabled, flag, name))[0]["services"]["kube-api"]
        for enabled in ("false", "true")
    )
    assert off["extra_args"] == {flag: f"/etc/kubernetes/{name}"}
    assert off["extra_binds"] == [f"/etc/kubernetes/{name}:/etc/kubernetes/{name}:ro"]
    assert "extra_args" not in on


def test_an_encryption_file_is_not_dropped_for_a_key_that_is_off():
    flag = "encryption-provider-config"
    with pytest.raises(InputError, match="keep one of them"):
        converted(with_file("secrets_encryption_config", "false", flag, "ssl/encryption.yaml"))
