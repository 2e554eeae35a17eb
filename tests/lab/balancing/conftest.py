"""One cluster of 2 control-plane hosts and 2 workers, with a pool and a VIP ConfigMap.

Only cp1 runs etcd, so that either control-plane agent can lead while the lab stays small.
"""

import pytest

from tests.lab.balancing.clients import CONFIGMAP, POOL
from tests.lab.sharing import _module_leaves_the_lab_as_found  # noqa: F401
from tests.lab.stock import stocked_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with stocked_lab(tmp_path_factory.mktemp("balancing"), "--control-planes=2") as lab:
        with lab.edited() as document:
            document["nodes"][1]["role"] = ["controlplane"]
            document["load_balancer"] = {
                "pools": [
                    {"name": "main", "addresses": [f"{POOL[0]}-{POOL[-1]}"]},
                    {"name": "spare", "addresses": ["198.18.0.246"], "auto_assign": False},
                ],
                "vip_configmap": f"default/{CONFIGMAP}",
            }
        lab.lbforge("up")
        yield lab
