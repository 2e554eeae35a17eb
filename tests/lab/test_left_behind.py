"""A one-host cluster is cut off and restored onto another host. Then the first one is back."""

import pytest

from tests.lab.balancing.clients import address_of, balanced, holder, holders
from tests.lab.harness import eventually, started_lab
from tests.lab.membership import EVERYTHING, list_nodes

API, BOTH = "198.18.0.200", ("cp1", "cp2")


@pytest.mark.long
def test_a_host_with_its_own_api_server_and_etcd_gives_up_its_addresses(tmp_path):
    with started_lab(tmp_path, "--control-planes=2", "--workers=0") as lab:
        list_nodes(lab, cp1=EVERYTHING)
        lab.set("dns.provider", "none")
        lab.set("load_balancer.pools", [{"name": "main", "addresses": ["198.18.0.240"]}])
        lab.lbforge("up")
        lab.apply(balanced("web"))
        address = address_of(lab, "web")
        assert holder(lab, address, BOTH) == "cp1"
        snapshot = tmp_path / "snapshot"
        lab.lbforge("etcd", "snapshot-save", "--name=last", f"--file={snapshot}")

        lab.lab("cut", "cp1")
        list_nodes(lab, cp2=EVERYTHING)
        lab.lbforge("etcd", "snapshot-restore", f"--file={snapshot}", "--yes")
        eventually(lambda: holders(lab, address, BOTH) == holders(lab, API, BOTH) == list(BOTH))
        lab.lab("heal", "cp1")
        eventually(lambda: holders(lab, address, BOTH) == holders(lab, API, BOTH) == ["cp2"], 60)
