"""`private_registries`, `system_images` and `proxy` in the cluster file."""

import pytest

from lbforge.config.image_names import Location, image_name

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("written", "in_full"),
    [
        ("busybox", "docker.io/library/busybox:latest"),
        ("team/app:1", "docker.io/team/app:1"),
        ("index.docker.io/busybox:1", "docker.io/library/busybox:1"),
        ("localhost/app", "localhost/app:latest"),
        ("[2001:db8::1]:5000/a/b_c:v1.2-3", "[2001:db8::1]:5000/a/b_c:v1.2-3"),
        (f"r.example.com/etcd:3.6.4@{DIGEST}", f"r.example.com/etcd@{DIGEST}"),
    ],
)
def test_image_names_are_read_as_docker_reads_them(written, in_full):
    assert str(image_name(written)) == in_full


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        ("https://index.docker.io/v1/", "docker.io"),
        ("R.Example.com:5000/team/", "r.example.com:5000/team"),
        ("https://r.example.com/v2/hub", "r.example.com/hub"),
        ("http://r.example.com", "http://r.example.com"),
    ],
)
def test_a_registrys_url_has_one_normal_form(written, normal):
    assert str(Location.parse(written)) == str(Location.parse(normal)) == normal


def test_rkes_blanks_read_as_defaults(load):
    config = load(
        'private_registries: [{custom_ca: "", user: u, password: p, is_default: false,\n'
        "  ecr_credential_plugin: null}]\n"
        'system_images: {etcd: "", kubernetes: "", nginx_proxy: "", calico_node: ""}'
    )
    (hub,) = config.private_registries
    assert (str(hub.url), hub.login) == ("docker.io", ("u", "p"))
    assert config.system_images == load("").system_images


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("private_registries: [{url: 'u:hunter2@r.example.com'}]", "its login goes in `user`"),
        ("private_registries: [{url: harbor}]", "add its domain or its port"),
        ("private_registries: [{url: 'r.example.com/a\"b'}]", "is not a registry"),
        ("private_registries: [{url: 'r.example.com:70000'}]", "is not a registry"),
        ("private_registries: [{url: a.example/x}, {url: a.example/y}]", "already used"),
        ("private_registries: [{password: hunter2}]", "needs a `user`"),
        ("private_registries: [{user: u}]", "needs a `password`"),
        ("private_registries: [{url: a.example, custom_ca: hunter2}]", "certificates in PEM"),
        ("private_registries: [{is_default: yes}]", "a stranger puts at docker.io/lbforge"),
        (
            "private_registries: [{ecr_credential_plugin: {aws_secret_access_key: hunter2}}]",
            "ecr-credential-provider",
        ),
        (
            "system_images: {kubernetes: 'rancher/hyperkube:v1.32.5-rancher1'}",
            "Rancher's hyperkube",
        ),
        ("system_images: {etcd: 'r.example.com/rancher/rke-tools:v0.1.103'}", "RKE's own helpers"),
        ("system_images: {etcd: 'r.example.com/Etcd'}", "is not an image"),
        ("system_images: {etcd: 'etcd:v3.4.1'}", "lbforge runs etcd"),
        ("system_images: {kube-proxy: 'p:v1.20.1'}", "is not supported"),
        (
            "kubernetes_version: v1.34.3\nsystem_images: {kube-proxy: 'p:v1.33.4'}",
            "its tag says v1.33.4, and kubernetes_version (cluster.yml:1) says v1.34.3",
        ),
        (
            "system_images: {kubernetes: 'k:v1.34.3', kube-proxy: 'p:v1.34.2'}",
            "and system_images.kubernetes (cluster.yml:1) says",
        ),
        (
            "services: {etcd: {version: 3.5.33}}\nsystem_images: {etcd: 'etcd:3.6.4-0'}",
            "its tag says 3.6.4",
        ),
        ("proxy: {url: 'http://u:hunter2@p.example:3128'}", "its login goes in `user`"),
        ("proxy: {url: 'socks5://p.example:1080'}", "expected an http"),
        ("proxy: {url: 'p.example:3128', no_proxy: '$(reboot)'}", "is not a name"),
        ("proxy: {url: 'p.example:3128', password: hunter2}", "needs a `user`"),
    ],
)
def test_mistakes_are_named_and_no_secret_is(errors, text, expected):
    (error,) = errors(text)
    assert expected in error
    assert error.startswith("cluster.yml:")
    assert "hunter2" not in error


def test_tags_give_the_versions_that_the_file_leaves_out(load):
    config = load("system_images: {kube-apiserver: 'a:v1.33.4-fips', etcd: 'etcd:3.5.21-0'}")
    assert (config.kubernetes_version, config.services.etcd.version) == ("v1.33.4", "3.5.21")
    config = load(f"system_images: {{kubernetes: 'k:stable', etcd: 'etcd@{DIGEST}'}}")
    assert (config.kubernetes_version, config.services.etcd.version) == (None, None)


def test_no_proxy_takes_the_variables_usual_spelling(load):
    text = "'*.Corp.example, 10.1.2.3/8,a.example:5000 2001:db8::1,[2001:db8::2]:443'"
    assert load(f"proxy: {{url: 'p.example:3128', no_proxy: {text}}}").proxy.no_proxy == (
        *(".corp.example", "10.0.0.0/8", "a.example:5000"),
        *("2001:db8::1", "[2001:db8::2]:443"),
    )
