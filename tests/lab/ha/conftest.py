"""One cluster of 3 control-plane hosts and 2 workers, with a third worker in reserve.

The files run in order: the second adds that worker, and the third upgrades the cluster.
"""

import pytest

from tests.lab.delivery import uplink_bytes
from tests.lab.harness import NEW, OLD, started_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    versions = (f"--kubernetes-version={version}" for version in (OLD, NEW))
    with started_lab(tmp_path_factory.mktemp("ha"), "--workers=3", *versions) as lab:
        with lab.edited() as document:
            lab.spare_worker = document["nodes"].pop()
        lab.images_at_first = lab.sh("w1", "docker images --quiet")
        lab.lbforge("up")
        lab.sent_to_create = uplink_bytes(lab)
        yield lab


@pytest.fixture(scope="package")
def three_workers(lab):
    before = lab.all_containers()
    with lab.edited() as document:
        document["nodes"].append(lab.spare_worker)
    refusal = lab.lbforge("upgrade", status=3).stderr
    sent = uplink_bytes(lab)
    lab.lbforge("up")
    lab.sent_to_add_worker = uplink_bytes(lab) - sent
    return before, refusal
