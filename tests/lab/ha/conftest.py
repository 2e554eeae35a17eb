"""One cluster of 3 control-plane hosts and 3 workers, of which the last joined later."""

from types import SimpleNamespace

import pytest

from tests.lab.delivery import uplink_bytes
from tests.lab.harness import NEW, OLD, replaced
from tests.lab.stock import stocked_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    """`lab.join` tells how the last host, which had no image, came in."""
    versions = (f"--kubernetes-version={version}" for version in (OLD, NEW))
    with stocked_lab(tmp_path_factory.mktemp("ha"), "--workers=3", *versions, bare=["w3"]) as lab:
        with lab.config_restored():
            with lab.edited() as document:
                document["nodes"].pop()
            lab.lbforge("up")
            before = lab.all_containers()

        refusal, sent = lab.lbforge("upgrade", status=3).stderr, uplink_bytes(lab)
        lab.lbforge("up")
        lab.join = SimpleNamespace(
            refusal=refusal,
            sent=uplink_bytes(lab) - sent,
            replaced=replaced(before, lab.all_containers()),
        )
        yield lab
