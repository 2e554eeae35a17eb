"""Hosts that are removed while they cannot be reached, come back, and are then added again."""

import pytest

from lbforge.agent_api.denial import REMOVED
from tests.lab.balancing.clients import WORKERS, address_of, balanced, holder, holders
from tests.lab.harness import eventually
from tests.lab.workloads import deployed

API = "198.18.0.200"


def has_withdrawn(lab, host):
    health = lab.sh(host, "curl -s --noproxy '*' 127.0.0.1:6446/healthz", status=None)
    return health.startswith(REMOVED)


@pytest.mark.long
def test_removed_hosts_announce_nothing_until_they_are_added_again(lab):
    """cp2 has no etcd, so its own API server goes on serving after it has left."""
    with deployed(lab, balanced("kept")):
        address = address_of(lab, "kept")
        worker = holder(lab, address)
        (other,) = set(WORKERS) - {worker}
        with lab.config_restored():
            lab.lab("cut", worker)
            lab.lab("stop", "cp2")
            with lab.edited() as document:
                nodes = document["nodes"]
                nodes[:] = [n for n in nodes if n["hostname_override"] in ("cp1", other)]
            lab.lbforge("up", "--yes")
            assert holders(lab, address) == list(WORKERS)
            for table in ("ip lbforge-adverts", "inet lbforge-guard"):
                rules = lab.sh("cp1", f"docker exec lbforge-agent nft list table {table}")
                assert lab.addresses[other] in rules
                assert not {lab.addresses["cp2"], lab.addresses[worker]} & {
                    *rules.replace(",", "").split()
                }

            lab.lab("heal", worker)
            lab.lab("start", "cp2")
            eventually(lambda: holders(lab, address) == [other], 30)
            eventually(lambda: has_withdrawn(lab, worker) and has_withdrawn(lab, "cp2"), 60)

            # Alone, it hears no denial and no adverts.
            lab.lab("cut", "cp2")
            lab.lab("stop", "cp2")
            lab.lab("start", "cp2")
            eventually(lambda: has_withdrawn(lab, "cp2"), 60)
            lab.lab("heal", "cp2")
            log = lab.sh("cp2", "docker logs lbforge-keepalived 2>&1")
            assert "Entering MASTER" not in log.split(REMOVED, 1)[1]
            assert holders(lab, API, ("cp1", "cp2")) == ["cp1"]

        lab.lbforge("up", "--yes")
        lab.assert_settled()
        holder(lab, address)
        assert lab.sh("cp2", "curl -s --noproxy '*' 127.0.0.1:6448") == "VRRP state BACKUP"
