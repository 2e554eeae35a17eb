from lbforge.config.sections.upgrade_strategy import MaxUnavailable
from lbforge.plan.budget import make_budget
from lbforge.plan.coordinator import Coordinator, batches
from lbforge.plan.diff import Action, Change
from lbforge.plan.hosts import plan_hosts
from lbforge.plan.waves import plan_waves
from tests.unit.plan.clusters import make_cluster, roles

PLANS = plan_hosts(make_cluster(roles(5, 2)))
BUDGET = make_budget(
    {name: plan.member.node.role for name, plan in PLANS.items()},
    MaxUnavailable.parse("2"),
    MaxUnavailable.parse("2"),
)


def change(host, process, action=Action.REPLACE, running=True):
    return Change(host, PLANS[host].processes[process], action, running=running)


def everything():
    return [change(host, name) for host in PLANS for name in reversed(PLANS[host].processes)]


def test_waves_follow_the_skew_policy():
    control, workers = ["cp1", "cp2", "cp3", "cp4", "cp5"], ["w1", "w2"]
    node = ["lbforge-containerd", "kubelet", "kube-proxy"]
    found = [
        ([c.process.name for c in next(iter(w.changes.values()))], list(w.changes), w.cordons)
        for w in plan_waves(everything(), BUDGET)
    ]
    assert found == [
        (["etcd"], control, False),
        (["kube-apiserver"], control, False),
        (["kube-controller-manager", "kube-scheduler"], control, False),
        (node, control, True),
        (node, workers, True),
        (["lbforge-haproxy", "lbforge-agent", "lbforge-backup"], control + workers, False),
    ]


def order_of(wave):
    stage, hosts = wave.stage, list(wave.changes)
    return batches(Coordinator(BUDGET, hosts, serial=stage.serial, canary=stage.canary), ())


def test_etcd_goes_a_member_at_a_time():
    assert order_of(plan_waves(everything(), BUDGET)[0]) == [[f"cp{n}"] for n in range(1, 6)]


def test_one_api_server_goes_alone_first():
    assert order_of(plan_waves(everything(), BUDGET)[1]) == [
        ["cp1"],
        ["cp2", "cp3"],
        ["cp4", "cp5"],
    ]


def test_only_the_replacement_of_a_running_process_needs_a_turn():
    due = change("w2", "kube-proxy")
    others = [
        change("w1", "kubelet", running=False),
        change("w1", "lbforge-haproxy", Action.RELOAD),
    ]
    assert [wave.changes for wave in plan_waves([*others, due], BUDGET)] == [{"w2": (due,)}]
