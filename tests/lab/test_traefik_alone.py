"""Traefik in a cluster's first `up`, and programs that may not pass for it."""

import pytest

from lbforge.config.model import Images
from lbforge.config.releases import versions_for
from lbforge.errors import LbforgeError
from lbforge.images import store
from lbforge.images.binaries.programs import fetch_programs
from lbforge.images.build import build_images
from lbforge.images.catalog import image_set
from lbforge.lab.software.builder import BASE_IMAGE, lab_builder
from lbforge.lab.system import architecture
from lbforge.progress import Progress
from tests.lab.balancing.clients import address_of
from tests.lab.harness import eventually, started_lab
from tests.lab.ingresses import ingress, published

pytestmark = pytest.mark.long


def test_a_first_up_on_one_host(tmp_path):
    with started_lab(tmp_path, "--control-planes=1", "--workers=0") as lab:
        pool = {"name": "main", "addresses": lab.info["free_addresses"]}
        lab.set("load_balancer.pools", [pool])
        lab.set("ingress", {"provider": "traefik", "default_ingress_class": False})
        lab.lbforge("up")
        lab.apply(ingress("classless"), ingress("named", "traefik"))
        address = address_of(lab, "traefik", "kube-system")
        eventually(lambda: published(lab) == {"classless": [], "named": [address]})

        # With no backend, 503 shows that Traefik has taken the Ingress.
        def code(name):
            curl = f"curl -s -m 5 -o /dev/null -w '%{{http_code}}' -H 'Host: {name}.example.com'"
            return lab.sh("cp1", f"{curl} {address}", status=None)

        lab.kubectl("create", "service", "clusterip", "site", "--tcp=80")
        eventually(lambda: (code("named"), code("classless")) == ("503", "404"))

        lab.kubectl("label", "ingressclass", "traefik", "lbforge.io/add-on-")
        assert "IngressClass traefik" in lab.lbforge("up", status=1).stderr


@pytest.mark.parametrize("program", ["coredns", "script"])
def test_another_program_is_not_kept_as_traefik(tmp_path, program):
    usual = Images(source="conda-forge", base=BASE_IMAGE)
    versions, arch = versions_for(None, usual.source), architecture()
    if program == "coredns":
        (file,) = fetch_programs("coredns", versions.coredns, arch, usual, Progress()).values()
        (tmp_path / "traefik").symlink_to(file)
    else:
        (tmp_path / "traefik").write_text("#!/bin/sh\n")
    settings = Images(source="directory", directory=tmp_path)
    reference = image_set(versions, settings, ["traefik"])["traefik"]
    with lab_builder() as builder:
        with pytest.raises(LbforgeError, match="is not a static traefik"):
            build_images([reference], builder.api, versions, settings, Progress())
        assert not builder.api.images(reference)
    assert not store.find(reference, arch)
