import json
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from lbforge.cli.diagnosis import parse_since
from tests.lab.bundles import leaks, members, secrets_of
from tests.unit.cli.test_commands import give_state
from tests.unit.plan.clusters import config_text

pytestmark = pytest.mark.usefixtures("dead_host")


@pytest.mark.parametrize(
    ("command", "code", "complaint"),
    [
        ("logs cp11 etcd", 2, "did you mean cp1"),
        ("logs cp1 etcd --since yesterday", 2, "such as 10m"),
        ("logs cp1 etcd -f", 2, "one JSON document"),
        ("logs cp1 etcd", 1, "cannot reach sshd"),
        ("support-bundle --file cluster.lbstate", 2, "already exists"),
        ("support-bundle --file nowhere/b.tar.gz", 2, "not a directory"),
        ("version", 1, "cannot reach sshd"),
    ],
)
def test_a_failure_names_its_cause(lbforge, command, code, complaint):
    give_state()
    result = lbforge(*command.split(), "--output=json")
    assert result.exit_code == json.loads(result.stdout)["error"]["exit_code"] == code
    assert complaint in result.stderr


def test_since_is_a_duration_or_a_time():
    assert parse_since("1h30m") == (None, timedelta(minutes=90))
    assert parse_since("1970-01-02T01:00+01:00") == (86400, None)


def test_a_bundle_is_written_with_no_host_at_all(lbforge):
    give_state()
    result = lbforge("support-bundle", "--output=json", "--debug")
    made = json.loads(result.stdout)
    found = members(made["file"])
    assert sorted(found) == made["files"]
    assert "cannot reach sshd" in json.loads(found["missing.json"])["hosts/cp1"]
    assert not json.loads(found["status.json"])["healthy"]
    secrets = secrets_of(Path("cluster.lbstate"), Path("cluster.yml"))
    assert leaks("\n".join([result.stderr, *found.values()]), secrets) == set()


@pytest.mark.parametrize("command", ["--debug plan", "--trace plan", "plan -d"])
def test_debug_adds_the_traceback_and_leaves_stdout_alone(lbforge, command):
    result = lbforge(*command.split(), "--output=json")
    assert json.loads(result.stdout)["error"]["exit_code"] == 3
    assert "Traceback" in result.stderr
    assert "Traceback" not in lbforge("plan").stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sup", ["support-bundle"]),
        ("up --upd", ["--update-only"]),
        ("logs ''", ["cp1"]),
        ("logs --config two.yml w", ["w1", "w2"]),
        ("logs --config two.yml w1 kube", ["kube-proxy", "kubelet"]),
        ("restart --config two.yml --service e", ["etcd"]),
        ("node drain --config absent.yml ''", []),
    ],
)
def test_bash_completes_from_the_cluster_file(lbforge, tmp_path, line, offered):
    Path("two.yml").write_text(config_text())
    program = tmp_path / "lbforge"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m lbforge "$@"\n')
    program.chmod(0o755)
    script = f"""{lbforge("completion", "bash").stdout}
        COMP_WORDS=(lbforge {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _lbforge_completion lbforge; echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=environment)
    assert (done.stdout.split(), done.stderr) == (offered, "")
