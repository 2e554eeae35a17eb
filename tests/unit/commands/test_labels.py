import pytest

from lbforge.engine.nodes import report_obstacle
from lbforge.phases.nodes import MANAGED, label_patch
from tests.unit.kube.fake_api import merged
from tests.unit.plan.clusters import CONTROL, make_config

ROLE = "node-role.kubernetes.io"
THEIR_TAINT = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
THEIRS = {"metadata": {"labels": {"theirs": "1"}}, "spec": {"taints": [THEIR_TAINT]}}
GPU = {"key": "gpu", "value": "1", "effect": "NoSchedule"}


def labelled(live, role=("worker",), **settings):
    node = make_config({"cp1": CONTROL, "n": {"role": role, **settings}}).nodes[1]
    live = merged(live, label_patch(node, live) or {})
    assert label_patch(node, live) is None
    return live


def test_ours_come_change_and_go_and_other_peoples_stay():
    live = labelled(THEIRS, labels={"a": "1", "b": "1"}, taints=[GPU])
    assert live["spec"]["taints"] == [THEIR_TAINT, GPU]
    live = labelled(live, labels={"a": "2"}, taints=[GPU | {"value": "2"}])
    assert live["metadata"]["labels"] == {"theirs": "1", "a": "2", f"{ROLE}/worker": "true"}
    assert live["spec"]["taints"] == [THEIR_TAINT, GPU | {"value": "2"}]
    assert labelled(live)["spec"]["taints"] == [THEIR_TAINT]


@pytest.mark.parametrize(
    ("role", "taints"),
    [
        (["etcd"], {f"{ROLE}/etcd": "NoExecute"}),
        (["controlplane"], {f"{ROLE}/controlplane": "NoSchedule"}),
        ([*CONTROL, "worker"], {}),
    ],
)
def test_a_host_without_the_worker_role_is_tainted(role, taints):
    found = labelled({"metadata": {}, "spec": {}}, role)["spec"].get("taints", ())
    assert {taint["key"]: taint["effect"] for taint in found} == taints


def test_gaining_the_worker_role_lifts_the_role_taint():
    live = labelled(labelled(THEIRS, CONTROL), [*CONTROL, "worker"])
    assert live["spec"]["taints"] == [THEIR_TAINT]


@pytest.mark.parametrize("record", ["{", "7", "null"])
def test_a_damaged_record_removes_nothing(record):
    live = labelled(merged(THEIRS, {"metadata": {"annotations": {MANAGED: record}}}))
    assert (live["metadata"]["labels"]["theirs"], live["spec"]["taints"]) == ("1", [THEIR_TAINT])


@pytest.mark.parametrize(
    ("version", "posted", "renewed", "counts"),
    [
        ("v1.34.3", "00:10:00", "00:09:59", True),
        ("v1.34.3", "00:09:59", "00:09:59", False),
        ("v1.34.3", "00:09:59", "00:10:01", False),
        ("v1.34.3", "00:09:59", "00:10:30", True),
        ("v1.33.4", "00:10:30", "00:10:30", False),
    ],
)
def test_only_the_new_kubelets_report_counts(version, posted, renewed, counts):
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"2026-01-01T{posted}Z"}
    node = {"status": {"conditions": [ready], "nodeInfo": {"kubeletVersion": version}}}
    lease = {"spec": {"renewTime": f"2026-01-01T{renewed}.000001Z"}}
    obstacle = report_obstacle(node, lease, "v1.34.3", "2026-01-01T00:10:00.123456789Z")
    assert (obstacle is None) is counts
