"""One cluster of 3 control-plane hosts and 3 workers, of which the last joined later."""

from types import SimpleNamespace

import pytest

from tests.lab.delivery import uplink_bytes
from tests.lab.harness import NEW, OLD, replaced, started_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    """`lab.creation` and `lab.join` tell how it came to be."""
    versions = (f"--kubernetes-version={version}" for version in (OLD, NEW))
    with started_lab(tmp_path_factory.mktemp("ha"), "--workers=3", *versions) as lab:
        with lab.config_restored():
            with lab.edited() as document:
                document["nodes"].pop()
            images = lab.sh("w1", "docker images --quiet")
            lab.lbforge("up")
            lab.creation = SimpleNamespace(images_before=images, sent=uplink_bytes(lab))
            before = lab.all_containers()

        refusal, sent = lab.lbforge("upgrade", status=3).stderr, uplink_bytes(lab)
        lab.lbforge("up")
        lab.join = SimpleNamespace(
            refusal=refusal,
            sent=uplink_bytes(lab) - sent,
            replaced=replaced(before, lab.all_containers()),
        )
        yield lab
