"""How each containerd is given `private_registries`."""

import base64
import tomllib

import pytest

from lbforge.services.containerd import NAME
from tests.unit.plan.clusters import make_cluster, processes
from tests.unit.services.test_site_images import CA, changes

HUB = {"user": "u", "password": "hub", "mirrors": ["m.example/hub", "http://n.example:81"]}
MIRROR = {"url": "m.example", "custom_ca": CA, "user": "m", "password": "mirror"}
PLAIN = {"url": "p.example:5000", "user": "p", "password": "plain"}


def cluster_with(containerd, *registries):
    versions = {"containerd": containerd}
    return make_cluster(images={"versions": versions}, private_registries=list(registries))


def settings_for(containerd):
    files = processes(cluster_with(containerd, HUB, MIRROR, PLAIN))[NAME].files
    return {name: tomllib.loads(f.content) for name, f in files.items() if name.endswith(".toml")}


def encoded(registry):
    return base64.b64encode(f"{registry['user']}:{registry['password']}".encode()).decode()


def header(registry):
    return {"Authorization": f"Basic {encoded(registry)}"}


@pytest.mark.parametrize("containerd", ["1.7.24", "2.1.9"])
def test_mirrors_come_in_order_with_their_own_authority(containerd):
    hub = settings_for(containerd)["certs.d/docker.io/hosts.toml"]
    assert hub["server"] == "https://registry-1.docker.io"
    assert list(hub["host"]) == ["https://m.example/v2/hub", "http://n.example:81/v2"]
    assert hub["host"]["https://m.example/v2/hub"]["ca"].endswith("/certs.d/m.example/ca.crt")


@pytest.mark.parametrize("containerd", ["2.4.0", "2.5.1"])
def test_each_login_is_a_header_for_its_own_host_alone(containerd):
    settings = settings_for(containerd)
    plugins = settings["config.toml"]["plugins"]
    assert list(plugins["io.containerd.grpc.v1.cri"]["registry"]) == ["config_path"]
    assert plugins["io.containerd.cri.v1.images"] == {"use_local_image_pull": True}
    hub = settings["certs.d/docker.io/hosts.toml"]
    assert hub["header"] == header(HUB)
    assert [mirror.get("header") for mirror in hub["host"].values()] == [header(MIRROR), None]
    assert settings["certs.d/p.example:5000/hosts.toml"]["header"] == header(PLAIN)


@pytest.mark.parametrize("containerd", ["1.7.24", "2.0.10"])
def test_one_that_keeps_headers_from_token_services_gets_a_table_of_logins(containerd):
    settings = settings_for(containerd)
    plugins = settings.pop("config-with-logins.toml")["plugins"]
    configs = plugins["io.containerd.grpc.v1.cri"]["registry"]["configs"]
    assert {host: entry["auth"]["auth"] for host, entry in configs.items()} == {
        "registry-1.docker.io": encoded(HUB),
        "m.example": encoded(MIRROR),
        "p.example:5000": encoded(PLAIN),
    }
    assert "Authorization" not in str(settings)


@pytest.mark.parametrize("containerd", ["1.7.24", "2.3.7"])
def test_a_plan_does_not_show_a_login_that_goes(containerd):
    without = cluster_with(containerd, {"url": "m.example", "custom_ca": CA})
    found = changes(cluster_with("2.3.7", MIRROR), without)
    assert found
    assert encoded(MIRROR) not in str([change.differences for change in found])
