"""RKE's command lines, word for word."""

import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from lbforge import __version__
from lbforge.cli.shared_flags import offer_shared_flags
from lbforge.config.loader import load_config
from tests.unit.cli.test_commands import give_state, python

pytestmark = pytest.mark.usefixtures("dead_host")

USING_SSH = [
    "up",
    "remove --force",
    "etcd snapshot-save",
    "etcd snapshot-restore --name nightly --yes",
    "cert rotate",
    "encrypt rotate-key",
    "util get-state-file",
    "up --recover-state",
]


@pytest.mark.parametrize("command", USING_SSH)
def test_the_agent_flag_outranks_the_files_key(lbforge, monkeypatch, command):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    give_state()
    words = [*command.split(), "--ignore-docker-version"]
    assert "SSH_AUTH_SOCK" in lbforge(*words, "--ssh-agent-auth").stderr
    assert "SSH_AUTH_SOCK" not in lbforge(*words).stderr


def test_the_docker_flag_reaches_the_operation_for_that_run_only(tmp_path):
    app, seen = typer.Typer(), []

    @app.command()
    def operation(config: Path = tmp_path / "cluster.yml", trust: bool = False) -> None:
        seen.append(load_config(config).ignore_docker_version)

    offer_shared_flags(app)
    for words in (["--ignore-docker-version"], []):
        CliRunner().invoke(app, words, catch_exceptions=False)
    assert seen == [True, False]


def test_rke_config_names_the_file_unless_lbforge_config_does(lbforge, monkeypatch):
    monkeypatch.setenv("RKE_CONFIG", "rke.yml")
    assert "rke.yml" in lbforge("validate").stderr
    monkeypatch.setenv("LBFORGE_CONFIG", "ours.yml")
    assert "ours.yml" in lbforge("validate").stderr
    assert lbforge("validate", "--config", "cluster.yml").exit_code == 0


@pytest.mark.parametrize(
    ("command", "instead"),
    [
        ("up --local", "list this machine under `nodes`"),
        ("up --config cluster.yml --dind", "lbforge lab up"),
        ("up --dind-storage-driver=overlay2", "lbforge lab up"),
        ("-d up --init", "lbforge plan"),
        ("remove --force --local", "always uses SSH"),
        ("up --dry-run", "`lbforge plan` shows"),
        ("upgrade --dry-run", "lbforge plan --upgrade"),
        ("upgrade --version=v1.34", "set `kubernetes_version`"),
        ("etcd snapshot-restore --name x --dry-run", "lbforge etcd snapshot-verify"),
        ("rollback", "lbforge etcd snapshot-restore"),
        ("config", "lbforge init"),
        ("config --empty --name prod.yml", "lbforge init"),
        ("config -s", "lbforge images list"),
        ("config --list-version --all", "kubernetes_version"),
    ],
)
def test_what_has_no_counterpart_says_what_to_do_instead(lbforge, command, instead):
    result = lbforge(*command.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert instead in result.stderr


def test_that_advice_is_json_too():
    done = python("-m", "lbforge", "up", "--local", "--output", "json")
    assert "always uses SSH" in json.loads(done.stdout)["error"]["message"]


def test_the_short_global_flags(lbforge):
    assert lbforge("-v").stdout == f"lbforge {__version__}\n"
    for command in ([], ["up"], ["config"], ["etcd", "snapshot-save"]):
        assert lbforge(*command, "-h").stdout == lbforge(*command, "--help").stdout != ""


@pytest.mark.parametrize("command", ["-q state recover", "state recover --quiet"])
def test_quiet_keeps_warnings_and_errors(lbforge, command):
    Path("cluster.lbstate").write_text("{")
    said = lbforge(*command.split()).stderr
    assert "warning: the state file" in said
    assert "cannot reach sshd" in said
    assert "Connecting" not in said
    assert "Connecting" in lbforge("state", "recover").stderr


def test_get_kubeconfig_keeps_the_file_that_it_replaces(lbforge):
    give_state()
    file = Path("kube_config_cluster.yml")
    file.write_text("edited by hand")
    for _ in range(2):
        assert lbforge("util", "get-kubeconfig", "--ssh-agent-auth").exit_code == 0
    assert file.read_text() == lbforge("kubeconfig").stdout
    kept = Path().glob("kube_config_cluster.before-*")
    assert [path.read_text() for path in kept] == ["edited by hand"]
