"""What keeps a host's own processes alive, and etcd's data checked."""

import json

import pytest

from lbforge.plan.container import container_body
from lbforge.plan.hosts import plan_hosts
from lbforge.services.cluster import Traits
from tests.unit.plan.clusters import flags, make_cluster, processes

GUARANTEED_POD = -997


def kubelet_configuration(**service):
    kubelet = processes(make_cluster(services={"kubelet": service}))["kubelet"]
    return json.loads(kubelet.files["config.json"].content)


def etcd_flags(version, **service):
    return flags(
        processes(make_cluster(services={"etcd": {"version": version, **service}}))["etcd"]
    )


def oom_scores(traits):
    cluster = make_cluster(traits=traits)
    plan = plan_hosts(cluster)["cp1"]
    bodies = (container_body(cluster, plan.member, p) for p in plan.processes.values())
    return {body["HostConfig"].get("OomScoreAdj") for body in bodies}


def test_the_kernel_kills_any_pod_before_one_of_lbforges_processes():
    assert all(-1000 < score < GUARANTEED_POD for score in oom_scores(Traits()))


def test_a_host_that_cannot_lower_the_score_is_not_asked_to():
    assert oom_scores(Traits(may_raise_limits=False)) == {None}


def test_pods_cannot_take_every_pid():
    found = kubelet_configuration()
    assert found["podPidsLimit"] > 0
    assert all(int(found[key]["pid"]) > 0 for key in ("systemReserved", "kubeReserved"))


def test_eviction_covers_memory_and_pids_and_still_the_disks():
    signals = {signal.partition(".")[0] for signal in kubelet_configuration()["evictionHard"]}
    assert signals == {"memory", "pid", "nodefs", "imagefs"}


@pytest.mark.parametrize(
    ("thresholds", "periods", "passed"),
    [
        (None, None, None),
        (None, "memory.available=2m", "memory.available=2m"),
        (None, "nodefs.available=1m", "nodefs.available=1m,memory.available=30s"),
        ("nodefs.available<15%, pid.available<20%", None, "nodefs.available=30s,pid.available=30s"),
        ("nodefs.available<15%", "nodefs.available=1m", "nodefs.available=1m"),
        ("", None, None),
    ],
)
def test_every_soft_threshold_has_a_grace_period(thresholds, periods, passed):
    theirs = {"eviction-soft": thresholds, "eviction-soft-grace-period": periods}
    service = {"extra_args": {flag: value for flag, value in theirs.items() if value is not None}}
    found = flags(processes(make_cluster(services={"kubelet": service}))["kubelet"])
    assert found.get("eviction-soft") == thresholds
    assert found.get("eviction-soft-grace-period") == passed
    assert kubelet_configuration(**service)["evictionSoft"] == {"memory.available": "300Mi"}


def test_each_etcd_release_checks_its_members_regularly():
    assert etcd_flags("3.5.16")["experimental-compact-hash-check-enabled"] == "true"
    assert "experimental-compact-hash-check-enabled" not in etcd_flags("3.5.9")
    assert "experimental-corrupt-check-time" in etcd_flags("3.5.9")
    for version in ("3.6.14", "3.7.1"):
        assert "corrupt-check-time" in etcd_flags(version)
        assert "CompactHashCheck=true" in etcd_flags(version)["feature-gates"]


@pytest.mark.parametrize(
    ("version", "service"),
    [
        ("3.5.16", {"extra_env": ["ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=5m"]}),
        ("3.6.14", {"extra_env": ["ETCD_CORRUPT_CHECK_TIME=5m"]}),
        ("3.6.14", {"extra_args": {"experimental-corrupt-check-time": "5m"}}),
    ],
)
def test_etcd_gets_no_setting_twice(version, service):
    found = {k: v for k, v in etcd_flags(version, **service).items() if "check-time" in k}
    assert found == service.get("extra_args", {})


@pytest.mark.parametrize(
    ("theirs", "gates"),
    [
        (
            {"feature-gates": "AllBeta=true"},
            "InitialCorruptCheck=true,CompactHashCheck=true,AllBeta=true",
        ),
        (
            {"feature-gates": "CompactHashCheck=false"},
            "InitialCorruptCheck=true,CompactHashCheck=false",
        ),
        ({"experimental-compact-hash-check-enabled": "true"}, "InitialCorruptCheck=true"),
    ],
)
def test_the_users_gates_turn_off_only_what_they_name(theirs, gates):
    assert etcd_flags("3.6.14", extra_args=theirs)["feature-gates"] == gates
