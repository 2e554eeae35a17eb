import pytest

from lbforge.config.model import Role
from lbforge.config.sections.upgrade_strategy import MaxUnavailable
from lbforge.plan.budget import make_budget, resolve_limit

ETCD, CONTROLPLANE, WORKER = Role.ETCD, Role.CONTROLPLANE, Role.WORKER


@pytest.mark.parametrize(
    ("setting", "hosts", "limit"),
    [
        ("10%", 0, 1),
        ("10%", 9, 1),
        ("10%", 19, 1),
        ("10%", 20, 2),
        ("10%", 29, 2),
        ("29%", 100, 29),  # 0.29 * 100 is 28.999... in floating point
        ("50%", 3, 1),
        ("50%", 5, 2),
        ("100%", 7, 7),
        ("10%", 1000, 50),
        ("1", 100, 1),
        ("5", 3, 5),
        ("80", 100, 50),
    ],
)
def test_limits_round_as_rke_does(setting, hosts, limit):
    assert resolve_limit(MaxUnavailable.parse(setting), hosts) == limit


@pytest.mark.parametrize(
    ("role", "hosts", "limit", "remark"),
    [
        (ETCD, 1, 1, "outage"),
        (ETCD, 2, 1, "outage"),
        (ETCD, 3, 1, "quorum"),
        (ETCD, 4, 1, "quorum"),
        (ETCD, 5, 2, "quorum"),
        (ETCD, 7, 3, "quorum"),
        (CONTROLPLANE, 1, 1, "outage"),
        (CONTROLPLANE, 2, 1, "one API server"),
        (CONTROLPLANE, 5, 4, "one API server"),
    ],
)
def test_no_flag_costs_the_quorum_or_the_last_api_server(role, hosts, limit, remark):
    budget = make_budget(
        {f"h{n}": [role] for n in range(hosts)},
        MaxUnavailable.parse("100%"),
        MaxUnavailable.parse("100%"),
    )
    assert budget.limits[role] == limit
    assert remark in budget.remarks[role]


def test_a_limit_that_is_granted_needs_no_remark():
    assert (
        make_budget(
            {name: [ETCD, CONTROLPLANE] for name in "abc"},
            MaxUnavailable.parse("1"),
            MaxUnavailable.parse("1"),
        ).remarks
        == {}
    )


def test_a_host_is_charged_to_each_of_its_roles_and_to_no_other():
    hosts = {"a": list(Role), "b": [ETCD], "c": [ETCD, CONTROLPLANE], "w": [WORKER]}
    budget = make_budget(hosts, MaxUnavailable.parse("1"), MaxUnavailable.parse("1"))
    assert budget.exceeded("w", {"a"}) == [WORKER]
    assert budget.exceeded("c", {"a"}) == [ETCD, CONTROLPLANE]
    assert budget.exceeded("w", {"b", "c"}) == []
    assert budget.exceeded("a", {"a"}) == []


def test_a_shortfall_shows_the_sum():
    budget = make_budget(
        {"cp": [ETCD], **{name: [WORKER] for name in "abc"}},
        MaxUnavailable.parse("1"),
        MaxUnavailable.parse("2"),
    )
    out = {"b": "cordoned", "a": "NotReady", "cp": "unreachable"}
    assert budget.shortfall("c", out) == [
        "worker: a (NotReady) + b (cordoned) + c = 3, over the limit of 2"
    ]
