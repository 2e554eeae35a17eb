from dataclasses import replace

import pytest

from lbforge.cluster.desired.state import choose_software
from lbforge.config.paths import state_path
from lbforge.errors import InputError, RefusedError
from tests.unit.commands.world import NEW, OLD
from tests.unit.plan.clusters import CONTROL, STATE, make_config, roles

pytestmark = pytest.mark.timeout(60)


def test_the_state_is_written_before_the_first_file_reaches_a_host(bare):
    world, states = bare(roles(1, 0)), []
    world.hook = lambda _, action, subject: action == "write" and states.append(world.state)
    world.run()
    assert states[0].cluster_id == world.state.cluster_id


def test_a_second_up_changes_nothing(running):
    world = running()
    before = (world.ids(), world.state)
    assert world.run().changes == []
    assert (world.ids(), world.state) == before


@pytest.mark.parametrize(("text", "complaint"), [(None, "is missing"), ("{", "cannot be read")])
def test_a_lost_or_damaged_state_never_leads_to_a_new_one(running, text, complaint):
    world = running(roles(1, 0))
    path = state_path(world.path)
    path.unlink()
    if text:
        path.write_text(text)
    with pytest.raises(RefusedError, match=complaint):
        world.run()
    assert (path.read_text() if path.exists() else None) == text


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"prefix_path": "/data"}, "prefix_path"),
        ({"services": {"kubelet": {"cluster_domain": "a.example"}}}, "cluster_domain"),
        ({"services": {"kube-controller": {"cluster_cidr": "10.9.0.0/16"}}}, "cluster_cidr"),
        ({"services": {"kube-api": {"service_cluster_ip_range": "10.9.0.0/16"}}}, "ip_range"),
    ],
)
def test_foundations_cannot_change(running, change, key):
    world = running(roles(1, 0))
    with pytest.raises(RefusedError, match=rf"{key} \(cluster.yml:\d+\)"):
        world.run(**change)
    assert world.events == []


def test_upgrade_refuses_a_new_host_and_up_joins_it_after_upgrading(running):
    world = running(roles(1, 1))
    world.edit(roles(1, 2))
    with pytest.raises(RefusedError, match="w2"):
        world.run("upgrade", kubernetes_version=NEW)
    world.run()
    assert world.hosts_that("start", "kubelet") == ["cp1", "w1", "w2"]
    assert world.versions("kubelet") == {NEW}


def test_a_new_control_plane_host_leaves_the_backends_to_the_agents(running):
    world = running(roles(1, 1))
    world.edit(roles(1, 1) | {"cp2": ["controlplane"]})
    assert ({c.host for c in world.run().changes}, world.hosts_that("stop")) == ({"cp2"}, [])
    labels = world.api.find("/api/v1/nodes/cp2")["metadata"]["labels"]
    assert labels["node-restriction.kubernetes.io/lbforge-api-server"] == "192.0.2.3"


def test_restart_does_not_smuggle_in_an_upgrade(running):
    world = running(roles(1, 1))
    with pytest.raises(InputError, match="none of these hosts"):
        world.restart("etcd", ["w1"])
    world.settings["kubernetes_version"] = NEW
    with pytest.raises(RefusedError, match="more than a restart"):
        world.restart("kubelet", ["w1"])


def test_preflight_names_the_problems_of_all_hosts_at_once(bare):
    world = bare({"cp1": CONTROL, "w1": ["worker"], "w2": ["worker"], "w3": ["worker"]})
    world.machines["w1"].powered = False
    world.machines["w2"].etcd_data = "theirs"
    stranger = {"Image": "theirs", "HostConfig": {}, "Labels": {}}
    world.machines["w3"].create_container_from_config(stranger, "kubelet")
    with pytest.raises(RefusedError, match=r"(?s)w1: no answer.*w2: .*etcd data.*w3: .*kubelet"):
        world.run()
    assert world.hosts_that("write") == []


@pytest.mark.parametrize(
    ("settings", "refresh", "kept"),
    [
        ({}, False, {"kubernetes", "etcd", "runtime", "balancer", "agent"}),
        (
            {"kubernetes_version": "v1.33.9"},
            False,
            {"etcd", "runtime", "balancer", "agent"},
        ),
        ({"kubernetes_version": OLD}, True, set()),
    ],
)
def test_a_newer_lbforge_keeps_the_pinned_images_until_asked(settings, refresh, kept):
    software = choose_software(make_config(kubernetes_version=OLD), None, refresh=False)
    pinned = replace(software, images=dict.fromkeys(software.images, "built-earlier"))
    chosen = choose_software(
        make_config(**settings), replace(STATE, software=pinned), refresh=refresh
    )
    assert {kind for kind, image in chosen.images.items() if image == "built-earlier"} == kept


def test_an_agent_that_reads_other_settings_is_not_kept():
    config = make_config(kubernetes_version=OLD)
    software = choose_software(config, None, refresh=False)
    images = dict.fromkeys(software.images, "built-earlier")
    pinned = replace(software, images=images, agent_settings=software.agent_settings - 1)
    chosen = choose_software(config, replace(STATE, software=pinned), refresh=False)
    assert chosen == replace(software, images=images | {"agent": software.images["agent"]})


def test_traefik_starts_at_the_newest_version_and_is_then_pinned():
    pools = {"pools": [{"name": "main", "addresses": ["192.0.2.32/28"]}]}
    config = make_config(
        kubernetes_version=OLD, ingress={"provider": "traefik"}, load_balancer=pools
    )
    newest = choose_software(config, None, refresh=False)
    software = choose_software(make_config(kubernetes_version=OLD), None, refresh=False)
    pinned = replace(software, versions=replace(software.versions, traefik="3.7.1"))
    assert choose_software(config, replace(STATE, software=pinned), refresh=False) == newest
    pinned = replace(pinned, images=pinned.images | {"traefik": "built-earlier"})
    kept = choose_software(config, replace(STATE, software=pinned), refresh=False)
    assert (kept.versions.traefik, kept.images["traefik"]) == ("3.7.1", "built-earlier")
