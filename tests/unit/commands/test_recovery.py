"""Rollback, repair, and resuming after a kill."""

import itertools

import pytest

from lbforge.cluster.lock import LOCK_NAME
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.errors import HostError
from tests.unit.commands.world import NEW, OLD, Killed
from tests.unit.plan.clusters import CONTROL, roles

pytestmark = pytest.mark.timeout(120)
ALONE = {"cp1": [*CONTROL, "worker"]}
CRASH = {"extra_args": {"crash": "true"}}


def killed_at(world, point, **settings):
    """Whether the run got as far as its change number `point`. Its lock then expires."""
    changes = itertools.count()

    def kill(host, action, subject):
        if action != "list" and subject != LOCK_NAME and next(changes) == point:
            raise Killed

    world.hook = kill
    try:
        world.run(**settings)
    except Killed:
        for machine in world.machines.values():
            machine.by_name.pop(LOCK_NAME, None)
        return True
    except LbforgeError:
        return False
    finally:
        world.hook = lambda *_: None
    return False


def assert_settled(world):
    assert world.api.cordoned() == set()
    for machine in world.machines.values():
        assert all(machine.serves(name) for name in machine.by_name)
        assert not [name for name in machine.by_name if name.endswith("-previous")]


def test_a_first_up_killed_at_any_point_is_finished_by_the_next(bare):
    for point in itertools.count():
        world = bare(ALONE)
        if not killed_at(world, point):
            break
        cluster_id = world.state.cluster_id
        world.run()
        assert_settled(world)
        assert (world.state.cluster_id, world.state.stage) == (cluster_id, "formed")
    assert point > 15


def test_an_upgrade_killed_at_any_point_is_finished_by_the_next(running):
    for point in itertools.count():
        world = running(ALONE)
        if not killed_at(world, point, kubernetes_version=NEW):
            break
        world.run()
        assert_settled(world)
        assert world.versions("kubelet") == world.versions("kube-apiserver") == {NEW}
    assert point > 25


def test_a_bad_flag_killed_at_any_point_still_ends_on_the_old_containers(running):
    world = running(roles(2, 0))
    before = world.ids()
    for point in itertools.count():
        if not killed_at(world, point, services={"kube-api": CRASH}):
            break
        with pytest.raises(LbforgeError, match="rolled back"):
            world.run()
        assert world.ids() == before, point
        assert_settled(world)
    assert point > 8


def test_a_bad_flag_rolls_back_on_the_first_host_and_reaches_no_second(running):
    world = running()
    before = world.ids()
    with pytest.raises(LbforgeError, match=f"cp1: .*crashing; rolled back .*{OLD}") as error:
        world.run(services={"kube-api": CRASH})
    for part in ("unknown flag: --crash", "services.kube-api (cluster.yml:", "before-rollout-"):
        assert part in str(error.value)
    assert (world.hosts_that("stop"), world.ids()) == (["cp1"], before)
    assert_settled(world)


def test_the_old_kubelets_ready_does_not_pass_for_the_new_ones(running):
    world = running(roles(1, 1))
    before = world.ids()
    world.shorten(node_ready=0.1)
    with pytest.raises(LbforgeError, match=r"rolled back.*\n.*has not reported yet"):
        world.run(services={"kubelet": {"extra_args": {"mute": "true"}}})
    assert (world.hosts_that("cordon"), world.ids()) == (["cp1"], before)


def test_a_new_etcd_minor_is_not_rolled_back_and_the_snapshot_is_named(running):
    world = running(roles(3, 0))
    with pytest.raises(LbforgeError, match=r"(?s)not rolled back.*before-rollout-"):
        world.run(services={"etcd": {"version": "3.6.14", **CRASH}})
    assert [m.serves("etcd") for m in world.machines.values()] == [True, False, True]


def test_an_old_container_that_cannot_be_deleted_costs_no_process(running):
    world = running(ALONE)

    def busy(host, action, subject):
        if (action, subject) == ("remove", "kube-scheduler"):
            raise HostError("cp1: device or resource busy")

    world.hook = busy
    with pytest.raises(LbforgeError, match="busy"):
        world.run(kubernetes_version=NEW)
    assert all(map(world.machines["cp1"].serves, ["kube-controller-manager", "kube-scheduler"]))


def test_a_stopped_etcd_gets_no_new_minor_before_the_snapshot(running):
    world, versions = running(ALONE), []
    world.machines["cp1"].stop("etcd")
    world.hook = lambda _, *event: (
        event == ("start", "task") and versions.append(world.versions("etcd"))
    )
    world.run(services={"etcd": {"version": "3.6.14"}})
    assert (versions[0], world.versions("etcd")) == ({"3.5.34"}, {"3.6.14"})


def test_deleted_etcd_containers_do_not_open_the_way_to_skip_a_minor(running):
    world = running(ALONE)
    world.machines["cp1"].remove_container("etcd")
    with pytest.raises(RefusedError, match="skip a minor"):
        world.run(services={"etcd": {"version": "3.7.1"}})


@pytest.mark.parametrize("version", [OLD, NEW])
def test_up_repairs_a_cluster_with_no_api_server_and_a_missing_scheduler(running, version):
    world = running()
    for name in ("cp1", "cp2", "cp3"):
        world.machines[name].stop("kube-apiserver")
    world.machines["cp1"].remove_container("kube-scheduler")
    world.run(kubernetes_version=version)
    assert_settled(world)
    assert world.machines["cp1"].version("kube-scheduler") == version


def test_a_repair_puts_no_kubelet_ahead_of_the_api_servers(running):
    world, ahead = running(roles(1, 1)), []
    world.machines["w1"].stop("kubelet")

    def watch(*_):
        ahead.append(NEW in world.versions("kubelet") and OLD in world.versions("kube-apiserver"))

    world.hook = watch
    world.run(kubernetes_version=NEW)
    assert (any(ahead), world.versions("kubelet")) == (False, {NEW})
