import re
from dataclasses import replace

import pytest

from lbforge.config.model import Images
from lbforge.config.releases import versions_for
from lbforge.images.catalog import image_set, recipes

UPSTREAM = versions_for("v1.34.3", "upstream")


def changed(versions=UPSTREAM, **settings):
    before, after = image_set(UPSTREAM, Images()), image_set(versions, Images(**settings))
    return {kind for kind in before if before[kind] != after[kind]}


def test_tags_name_the_version():
    images = image_set(UPSTREAM, Images())
    assert list(images) == ["kubernetes", "etcd", "runtime", "balancer", "agent"]
    assert re.fullmatch(r"lbforge/kubernetes:v1\.34\.3-[0-9a-f]{8}", images["kubernetes"])
    assert images["etcd"].startswith(f"lbforge/etcd:{UPSTREAM.etcd}-")


def test_tags_of_debians_packages_promise_only_the_minor():
    images = image_set(versions_for(None, "conda-forge"), Images(source="conda-forge"))
    assert images["etcd"].startswith("lbforge/etcd:3.5.x-")
    assert images["runtime"].startswith("lbforge/runtime:1.7.x-")


@pytest.mark.parametrize(
    ("product", "kind"),
    [
        ("kubernetes", "kubernetes"),
        ("etcd", "etcd"),
        *((product, "runtime") for product in ("containerd", "runc", "cni", "coredns")),
    ],
)
def test_a_version_changes_only_its_own_image(product, kind):
    assert changed(replace(UPSTREAM, **{product: "9.9.9"})) == {kind}


def test_traefik_is_an_image_of_its_own_that_needs_no_base():
    plain, more = image_set(UPSTREAM, Images()), image_set(UPSTREAM, Images(), ["traefik"])
    reference = more.pop("traefik")
    assert more == plain
    assert not recipes(UPSTREAM, Images(base="example.com/debian:13"))[reference].has_base


def test_mirrors_change_no_image():
    assert not changed(mirror="https://a.example.com", apt_mirror="http://b.example.com")


def test_the_source_changes_images_with_released_programs():
    assert changed(source="conda-forge") == {"kubernetes", "etcd", "runtime"}


def test_the_base_changes_every_image():
    assert len(changed(base="registry.example.com/debian:13")) == 5


def test_the_agent_carries_only_its_own_packages():
    files = recipes(UPSTREAM, Images())[image_set(UPSTREAM, Images())["agent"]].files
    inside = {name.split("/")[1] for name in files if name.startswith("lbforge/")}
    assert {"agent", "errors.py"} <= inside
    assert inside <= {
        "__init__.py",
        "errors.py",
        "agent",
        "agent_api",
        "kube",
        "backup",
        "balancer",
    }
