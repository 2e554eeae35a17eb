"""What the real git would stage after lbforge has written its secret files."""

import os
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from lbforge.cli.main import app
from lbforge.state.store import load_state, replacing, save_state, write_private
from tests.unit.plan.clusters import STATE, config_text

IGNORE = Path(".gitignore")


@pytest.fixture(autouse=True)
def _repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    git("init")


def git(*words):
    return os.fsdecode(subprocess.run(["git", *words], capture_output=True, check=True).stdout)


def staged():
    git("add", "--all")
    names = git("ls-files", "-z").split("\0")
    return {name for name in names if name and not name.endswith(".gitignore")}


@pytest.mark.parametrize(
    ("secret", "neighbour"),
    [
        ("cluster.lbstate", "cluster.lbstate.age"),
        ("cluster", "cluster.yml"),
        ("#a [b]*.lbstate", "#a bc.lbstate"),
        ("!a?\\b ", "!ax\\b "),
        ("two\nlines", "lines"),
        ("é\udcff", "e"),
    ],
)
def test_a_secret_is_ignored_before_it_is_written_and_nothing_else_is(secret, neighbour):
    Path(neighbour).touch()
    with replacing(Path(secret)):
        assert staged() == {neighbour}
    once = IGNORE.read_bytes()
    write_private(Path(secret), "key")
    assert (staged(), IGNORE.read_bytes()) == ({neighbour}, once)


def test_nightly_files_share_a_line():
    for day in "123":
        write_private(Path(f"lbforge-support-2026010{day}T000000Z.tar.gz"), "")
    assert (staged(), IGNORE.read_text().count("support")) == (set(), 1)


def test_the_users_lines_and_their_endings_stay():
    IGNORE.write_bytes(b"caf\xe9\r\n!*.yml\r\n*.log")
    Path("a.log").touch()
    write_private(Path("kube_config_cluster.yml"), "key")
    after = IGNORE.read_bytes()
    assert after.startswith(b"caf\xe9\r\n!*.yml\r\n*.log\r\n")
    assert (staged(), after.count(b"\n")) == (set(), after.count(b"\r\n"))


@pytest.mark.parametrize(
    ("folder", "line"),
    [("prod", "!/cluster.lbstate"), ("prod", "!*.lbstate"), (".", "!prod/cluster.lbstate")],
)
def test_a_file_that_the_user_asks_for_by_name_is_left_to_git(folder, line, caplog):
    Path("prod").mkdir()
    (folder / IGNORE).write_text(f"{line}\n")
    for _ in range(2):
        write_private(Path("prod/cluster.lbstate"), "key")
        assert staged() == {"prod/cluster.lbstate"}
    assert caplog.messages == []


def test_a_state_behind_a_link_is_ignored_where_it_lies():
    Path("vault").mkdir()
    Path("cluster.lbstate").symlink_to("vault/state")
    save_state(Path("cluster.lbstate"), STATE)
    assert staged() == {"cluster.lbstate"}


@pytest.mark.parametrize("spoil", [Path.mkdir, lambda file: file.symlink_to("elsewhere")])
def test_a_gitignore_that_cannot_be_written_loses_no_state(spoil, caplog):
    spoil(IGNORE)
    assert save_state(Path("cluster.lbstate"), STATE) == load_state(Path("cluster.lbstate"))
    assert "cannot add cluster.lbstate" in caplog.text
    assert not Path("elsewhere").exists()


def test_a_command_says_that_git_tracks_the_file_already():
    Path("cluster.yml").write_text(config_text())
    Path("kube_config_cluster.yml").touch()
    save_state(Path("cluster.lbstate"), STATE)
    assert staged() == {"cluster.yml", "kube_config_cluster.yml"}
    done = CliRunner().invoke(app, ["util", "get-kubeconfig", "--config=cluster.yml", "--quiet"])
    assert (done.exit_code, done.stderr.count("warning: git tracks")) == (0, 1)
    assert staged() == {"cluster.yml", "kube_config_cluster.yml"}
