"""A trial on a host that the rollout has given up meanwhile."""

from types import SimpleNamespace

import pytest

from lbforge.cluster.datapath.trial import Trial
from lbforge.cluster.timeouts import Timeouts
from lbforge.hosts.errors import UnreachableError
from lbforge.hosts.fleet import Fleet
from lbforge.services import kubelet
from lbforge.services.process import Probe

LOST = "w1 can no longer be reached"


@pytest.fixture
def trial():
    fleet = Fleet({}, {"w1": UnreachableError("w1: no answer")})
    kube = SimpleNamespace(
        items=lambda *_, **__: [],
        create=lambda _, body: body | {"metadata": body["metadata"] | {"uid": "1"}},
    )
    session = SimpleNamespace(config=None, timeouts=Timeouts(), fleet=fleet)
    return Trial(session, SimpleNamespace(kube=kube, ailment=None))


def test_only_its_own_pod_fails(trial):
    trial.start(["w1"], 1, 0, exposed=False)
    assert [(f.host, f.passed, f.detail) for f in trial.pod_findings()] == [("w1", False, LOST)]


def test_its_loss_is_the_cause_of_a_pod_that_did_not_start(trial):
    assert trial.ailment("w1", kubelet.NAME, Probe(kubelet.HEALTH_PORT, "/healthz")) == LOST
