import io
import json
import socket

import pytest
from typer.testing import CliRunner

from lbforge.cli.main import app
from lbforge.images import store
from tests.unit.images.archives import saved


@pytest.fixture
def images(tmp_path):
    config = tmp_path / "cluster.yml"
    config.write_text(
        "nodes: [{address: a.example.com, user: u, role: [etcd, controlplane, worker]}]\n"
        "kubernetes_version: v1.33.4\n"
    )
    return lambda *words: CliRunner().invoke(app, ["images", *words, "--config", str(config)])


def test_list_shows_the_files_versions_and_what_is_cached(images):
    first, *_ = json.loads(images("list", "-o", "json").stdout)["images"]
    assert first["reference"].startswith("lbforge/kubernetes:v1.33.4-")
    assert first["cached"] == []

    store.add(first["reference"], "arm64", io.BytesIO(saved(b"a", arch="arm64")))

    rows = [line.split() for line in images("list").stdout.splitlines()]
    assert rows[1][:3] == ["kubernetes", first["reference"], "arm64"]
    assert rows[2][2] == "no"


@pytest.mark.parametrize("docker_host", ["unix://{}/absent.sock", "unix://{}/mute.sock", "what://"])
def test_build_without_a_local_docker(images, tmp_path, monkeypatch, docker_host):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", docker_host.format("/proc/self/cwd"))
    with socket.socket(socket.AF_UNIX) as mute:
        mute.bind("mute.sock")
        mute.listen()
        result = images("build", "-o", "json")
    assert result.exit_code == 2
    assert "no local Docker" in json.loads(result.stdout)["error"]["message"]
