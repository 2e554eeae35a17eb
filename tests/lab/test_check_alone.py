"""`check` and the rollout's gate on a cluster that gives them little to work with."""

import pytest

from tests.lab.checks import passes
from tests.lab.harness import started_lab


@pytest.mark.long
def test_one_host_without_dns_that_always_pulls_images(tmp_path):
    with started_lab(tmp_path, "--control-planes=1", "--workers=0") as lab:
        lab.set("dns.provider", "none")
        lab.set("services.kube-api.always_pull_images", True)
        lab.lbforge("up")
        passed, skipped = ({name for name, _ in checks} for checks in passes(lab))
        assert skipped == {"pod-network", "packet-size", "dns", "logs", "exec"}
        assert passed >= {"pod", "service", "node-port", "host-port", "api", "kubelet", "webhook"}
        log = lab.lbforge("restart", "--service=kubelet").stderr
        assert "cp1: trying the data path" in log
        assert "broken" not in log
