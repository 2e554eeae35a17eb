"""What the commands decide about uploads, series and set-aside data."""

import json
import shutil
import time
from dataclasses import replace

import pytest

from lbforge.backup.attachments import Attachments
from lbforge.backup.layout import SCHEDULE_FILE
from lbforge.backup.names import stamp
from lbforge.commands.offline_plan import offline_plan
from lbforge.commands.request import Request
from lbforge.commands.rotate import rotate
from lbforge.config.paths import state_path
from lbforge.config.rke.convert import migrate
from lbforge.errors import RefusedError
from tests.unit.backup.test_settings import S3
from tests.unit.commands.test_restore import KIT, restore  # noqa: F401
from tests.unit.commands.world import Killed
from tests.unit.plan.clusters import config_text, roles

# ruff: noqa: F811

LIVE = "lbforge-backup/live"


def backups(**settings):
    return {"etcd": {"backup_config": {"s3backupconfig": S3, **settings}}}


def series(world):
    return Attachments.load(world.machines["cp1"].files[KIT][0]).series


def test_nothing_sets_up_uploads_until_the_file_says_who_may_read_them(running, restore):
    world = running(roles(1, 0))
    state = world.state
    world.settings["services"] = backups()
    for command in (
        world.run,
        lambda: world.run("upgrade"),
        lambda: world.restart("kubelet"),
        lambda: rotate(world.config, Request("cert rotate", world), world, "certificates"),
        lambda: restore(world, state),
        lambda: world.plan(),
    ):
        world.events = []
        with pytest.raises(RefusedError, match=r"encrypt_to: age1\.\.\..*\n *encrypt_to: none"):
            command()
        assert (world.events, world.state) == ([], state)
    world.run(services=backups(enabled=False))
    world.run(services=backups(encrypt_to="none"))
    schedule = json.loads(world.machines["cp1"].files[f"{LIVE}/{SCHEDULE_FILE}"][0])
    assert (schedule["bucket"]["name"], schedule["recipients"]) == ("backups", [])


def test_the_offline_commands_report_the_missing_choice_and_succeed(bare):
    world = bare(roles(1, 0))
    world.settings["services"] = backups()
    keeper = offline_plan(world.config, world)["cp1"].processes["lbforge-backup"]
    assert json.loads(keeper.live_files[SCHEDULE_FILE].content)["bucket"] is None
    for said in (world.warnings, migrate(config_text(services=backups()), world.path).notes):
        assert [line for line in said if "`encrypt_to: none`" in line]


@pytest.mark.parametrize("with_state_file", [False, True])
def test_a_drill_begins_a_series_and_a_restore_in_place_keeps_its_own(
    running, bare, restore, with_state_file
):
    original = running(roles(1, 0))
    first, archived = series(original), original.state
    assert first == archived.cluster_id[:8]
    restore(original, replace(archived, snapshot_series="feedface"))
    assert series(original) == first

    drill = bare(roles(1, 0))
    if with_state_file:
        shutil.copy(state_path(original.path), state_path(drill.path))
    restore(drill, archived)
    second = series(drill)
    assert second != first
    restore(drill, archived)
    assert series(drill) == second


def test_settings_of_another_version_stay_until_their_reader_is_replaced(running):
    world = running(roles(1, 0))
    machine, older, seen = world.machines["cp1"], f"{LIVE}/schedule.json", []
    machine.files[older] = (b"with a bucket's keys", 0o600)
    machine.by_name["lbforge-backup"]["Config"]["Image"] = "lbforge/agent:older"

    def watch(*event):
        if event == ("cp1", "remove", "lbforge-backup"):
            seen.append(machine.files[older][0])

    world.hook = watch
    world.run()
    assert (seen, machine.files[older][0]) == ([b"with a bucket's keys"], b"")


def test_a_restore_that_is_run_again_names_the_directory_of_its_first_attempt(
    running, restore, time_machine
):
    world, times = running(roles(1, 0)), [int(time.time()) + hour * 3600 for hour in range(3)]
    first, _, third = (f"/var/lib/etcd/before-restore-{stamp(each)}" for each in times)
    time_machine.move_to(times[0], tick=False)

    def kill(*event):
        if event == ("cp1", "create", "etcd"):
            raise Killed

    world.hook = kill
    with pytest.raises(Killed):
        restore(world, world.state)
    world.hook = lambda *_: None
    world.machines["cp1"].by_name.pop("lbforge-lock")
    time_machine.move_to(times[1], tick=False)
    assert restore(world, world.state).old_data == first
    time_machine.move_to(times[2], tick=False)
    assert restore(world, world.state).old_data == third


def test_a_member_that_a_restore_leaves_out_keeps_no_key_of_etcds(running, restore):
    world = running(roles(3, 0))
    world.hosts["cp3"] = ["worker"]
    restore(world, world.state)
    kept = {
        path.partition("/")[0] for path, (text, _) in world.machines["cp3"].files.items() if text
    }
    assert not kept & {"etcd", "lbforge-backup", "kube-apiserver", "state.json.gz"}
