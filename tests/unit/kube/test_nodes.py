import pytest

from lbforge.kube.client import ApiError
from lbforge.kube.nodes import (
    cordon,
    cordon_owner,
    kubelet_version,
    uncordon,
    update_node,
    why_not_ready,
)
from tests.unit.kube.fake_api import FakeApi

CORDON, UNCORDON = {"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}}


@pytest.fixture
def api():
    api = FakeApi()
    api.set_node("w1", {})
    return api


def test_a_cordon_and_its_mark_are_one_write_and_go_together(api):
    cordon(api, "w1", "rollout")
    assert (api.cordoned(), cordon_owner(api.nodes["w1"])) == ({"w1"}, "rollout")
    assert api.nodes["w1"]["metadata"]["resourceVersion"] == "2"
    uncordon(api, "w1", ["rollout"])
    assert (api.cordoned(), api.nodes["w1"]["metadata"]["annotations"]) == (set(), {})


def by_an_administrator(api):
    api.set_node("w1", CORDON)


def for_maintenance(api):
    cordon(api, "w1", "maintenance")


def by_an_administrator_over_our_old_mark(api):
    cordon(api, "w1", "rollout")
    api.set_node("w1", UNCORDON)
    api.set_node("w1", CORDON)


@pytest.mark.parametrize(
    "cordoned", [by_an_administrator, for_maintenance, by_an_administrator_over_our_old_mark]
)
def test_someone_elses_cordon_is_neither_taken_over_nor_lifted(api, cordoned):
    cordoned(api)
    cordon(api, "w1", "rollout")
    uncordon(api, "w1", ["rollout"])
    assert api.cordoned() == {"w1"}


def test_a_cordon_set_between_our_read_and_our_write_stays_the_administrators(api):
    patch = api.patch

    def overtaken(*arguments, **options):
        api.set_node("w1", CORDON)
        patch(*arguments, **options)

    api.patch = overtaken
    cordon(api, "w1", "rollout")
    assert "annotations" not in api.nodes["w1"]["metadata"]


def test_endless_conflicts_end_in_an_error(api):
    with pytest.raises(ApiError, match="modified"):
        update_node(api, "w1", lambda _: api.set_node("w1", {}) or {"spec": {}})


@pytest.mark.parametrize(
    ("conditions", "reason"),
    [
        ([{"type": "DiskPressure", "status": "False"}, {"type": "Ready", "status": "True"}], None),
        ([{"type": "Ready", "status": "Unknown", "message": "silent"}], "NotReady: silent"),
        ([{"type": "DiskPressure", "status": "True"}], "NotReady: no status yet"),
    ],
)
def test_readiness(conditions, reason):
    assert why_not_ready({"status": {"conditions": conditions}}) == reason


@pytest.mark.parametrize("reported", ["v1.34.3", "v1.34.3-dirty", "v1.34.3+a-b"])
def test_a_builds_suffix_is_not_part_of_the_version(reported):
    assert kubelet_version({"status": {"nodeInfo": {"kubeletVersion": reported}}}) == "v1.34.3"
