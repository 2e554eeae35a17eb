"""Several cluster files in one folder, copied folders, renames, and states that name no file."""

import shutil
from dataclasses import replace

import pytest

from lbforge.commands.claim_state import claim_state
from lbforge.commands.etcd.opening import Source
from lbforge.commands.etcd.restore import restore_snapshot
from lbforge.commands.offline_plan import offline_plan
from lbforge.commands.recover import recover_state
from lbforge.commands.remove import remove_cluster
from lbforge.config.paths import certificates_path, state_path
from lbforge.errors import RefusedError
from lbforge.state.ownership import ForeignStateError, own_state
from lbforge.state.store import state_text
from tests.unit.plan.clusters import CONTROL, roles

COMMANDS = {
    "up": lambda w: w.run(yes=True),
    "upgrade": lambda w: w.run("upgrade"),
    "plan --offline": lambda w: offline_plan(w.config, w),
    "remove": lambda w: remove_cluster(w.config, world, w, cluster_id=None, break_lock=True),
    "restore": lambda w: restore_snapshot(w.config, world, w, Source("any"), print),
    "recover": lambda w: recover_state(w.config, world, w),
}
OTHER_HOSTS = {"other": [*CONTROL, "worker"]}


@pytest.fixture
def world(bare):
    return bare(roles(1, 1))


def use(world, name):
    world.path = world.path.with_name(name)
    world.path.touch()


def as_released(world):
    """The state as 0.2.0 left it: with no names, in a file that drops any ending."""
    unnamed = replace(world.state, file_name=None, folder=None, cluster_name=None)
    state_path(world.path).unlink()
    world.path.with_suffix(".lbstate").write_text(state_text(unnamed))


def assert_all_refuse(world, reason):
    before = world.ids(), {f: f.read_bytes() for f in world.path.parent.iterdir()}
    for command in COMMANDS.values():
        with pytest.raises(ForeignStateError, match=reason):
            command(world)
    assert (world.ids(), {f: f.read_bytes() for f in world.path.parent.iterdir()}) == before


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("stem", ["cluster", "cluster.yml"])
def test_files_that_differ_in_their_ending_have_a_cluster_each(
    world, bare, monkeypatch, stem, released
):
    use(world, f"{stem}.prod")
    world.run()
    prod = world.path
    cluster_id = world.state.cluster_id
    if released:
        as_released(world)

    staging = bare({"cp1": {"port": 2222, "role": CONTROL}})
    staging.path = prod.with_name(f"{stem}.staging")
    staging.run()
    assert staging.state.cluster_id != cluster_id
    assert certificates_path(staging.path) != certificates_path(prod)

    assert own_state(world.config).cluster_id == cluster_id
    assert world.run().changes == []
    assert (world.state.cluster_id, world.state.file_name) == (cluster_id, prod.name)
    assert not prod.with_suffix(".lbstate").exists()


@pytest.mark.parametrize("released", [False, True])
def test_a_second_file_for_the_same_state_file_is_refused(world, released):
    use(world, "cluster.yml")
    world.run()
    if released:
        as_released(world)
    use(world, "cluster.yaml")
    assert_all_refuse(world, "belongs to cluster.yml, not to cluster.yaml")
    with pytest.raises(ForeignStateError):
        claim_state(world.config, world, world)


def test_a_backup_of_the_file_does_not_take_a_state_that_names_no_file(world):
    use(world, "cluster.yml")
    world.run()
    as_released(world)
    use(world, "cluster.bak")
    with pytest.raises(RefusedError, match=r"cluster.bak.lbstate is missing"):
        world.run()
    assert world.path.with_name("cluster.lbstate").exists()


@pytest.mark.parametrize("released", [False, True])
def test_a_copied_folder_with_other_hosts_is_refused(world, tmp_path, released):
    world.run()
    if released:
        as_released(world)
    world.path = shutil.copytree(world.path.parent, tmp_path / "staging") / world.path.name
    assert own_state(world.config) == world.state
    world.edit(OTHER_HOSTS)
    assert_all_refuse(world, "of a cluster on cp1, which cluster.yml lacks")
    claim_state(world.config, world, world)
    assert own_state(world.config) == world.state


def test_all_hosts_can_be_replaced_from_the_clusters_own_folder(world):
    world.run()
    world.edit(OTHER_HOSTS)
    assert own_state(world.config) == world.state


def test_a_file_is_renamed_with_its_state_and_a_copy_for_other_hosts_is_refused(world):
    world.run()
    state_path(world.path).rename(world.path.with_name("prod.lbstate"))
    use(world, "prod.yml")
    assert world.run().changes == []
    assert world.state.file_name == "prod.yml"

    shutil.copy(state_path(world.path), world.path.with_name("staging.lbstate"))
    use(world, "staging.yml")
    world.edit(OTHER_HOSTS | {"w1": ["worker"]})
    assert_all_refuse(world, "belongs to prod.yml, not to staging.yml")


@pytest.mark.parametrize("has_state", [True, False])
def test_a_cluster_is_renamed_by_a_claim_and_the_next_pipeline_follows(world, has_state):
    world.run(cluster_name="old")
    world.settings["cluster_name"] = "new"
    assert_all_refuse(world, "belongs to the cluster 'old'")
    if not has_state:
        state_path(world.path).unlink()
        with pytest.raises(ForeignStateError, match="the state on the hosts belongs to"):
            recover_state(world.config, world, world)
    claim_state(world.config, world, world)
    world.run()
    use(world, "pipeline.yml")
    assert recover_state(world.config, world, world).state.cluster_name == "new"
    assert world.run().changes == []


def test_claims_do_not_make_an_outdated_state_current(world):
    world.run()
    outdated = state_path(world.path).read_text()
    world.edit(roles(1, 2))
    world.run()
    state_path(world.path).write_text(outdated)
    for _ in range(5):
        claim_state(world.config, world, world)
    with pytest.raises(RefusedError, match="out of date"):
        world.run()


def test_a_run_also_keeps_the_secrets_that_were_there_before_out_of_git(world):
    world.run()
    folder = world.path.parent
    (folder / ".gitignore").unlink()
    (folder / "cluster.before-restore-20260101T000000Z.lbstate").touch()
    (folder / "cluster_certs").mkdir()
    (folder / "cluster_certs/kube-node-key.pem").touch()
    world.run()
    lines = (folder / ".gitignore").read_text().splitlines()
    assert {"/cluster.lbstate", "/cluster.before-restore-????????T??????Z.lbstate"} < {*lines}
    assert "/kube-node-key.pem" in (folder / "cluster_certs/.gitignore").read_text()


def test_in_another_folder_a_shared_worker_proves_nothing_and_inner_addresses_do(world, tmp_path):
    world.run()
    world.path = shutil.copytree(world.path.parent, tmp_path / "job") / world.path.name
    world.hosts["cp1"] = {"address": "192.0.2.77", "internal_address": "192.0.2.1", "role": CONTROL}
    assert own_state(world.config) == world.state
    world.edit({**OTHER_HOSTS, "w1": ["worker"]})
    assert_all_refuse(world, "of a cluster on cp1")
