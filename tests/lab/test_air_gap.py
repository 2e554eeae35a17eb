"""One host whose default registry is empty, upgraded from a bundle."""

import os

import pytest

from lbforge.lab.registry import CERTIFICATE
from lbforge.lab.system import architecture
from tests.lab.harness import NEW, OLD, started_lab

pytestmark = pytest.mark.long


def test_an_upgrade_needs_only_the_right_bundle(tmp_path):
    versions = (f"--kubernetes-version={OLD}", f"--kubernetes-version={NEW}")
    with started_lab(tmp_path, "--control-planes=1", "--workers=0", *versions) as lab:
        ca = (lab.directory / ".lbforge-lab/workstation/root" / CERTIFICATE).read_text()
        registry = {"url": lab.info["registry"], "is_default": True, "custom_ca": ca}
        lab.set("private_registries", [registry])
        assert "`lbforge images push` fills the registry" in lab.lbforge("up").stderr
        assert "lbforge.crt" in lab.sh("cp1", "find /etc/docker")

        for version in (OLD, NEW):
            lab.set("kubernetes_version", version)
            lab.lbforge("images", "save", str(tmp_path / version), f"--arch={architecture()}")
        bare = os.environ | {"LBFORGE_CACHE": str(tmp_path / "cache")}
        wrong = lab.lbforge("upgrade", f"--bundle={tmp_path / OLD}", env=bare, status=2)
        assert f"it is for Kubernetes {OLD}, and this needs {NEW}" in wrong.stderr
        done = lab.lbforge("upgrade", f"--bundle={tmp_path / NEW}", "--no-drain", env=bare)
        assert "pulling" not in done.stderr
        assert lab.nodes()["cp1"]["status"]["nodeInfo"]["kubeletVersion"] == NEW

        lab.lbforge("remove", "--force")
        assert "lbforge.crt" not in lab.sh("cp1", "find /etc/docker")
