import socket

import pytest
from typer.testing import CliRunner

from lbforge.cli.main import app
from tests.unit.hosts.keys import new_private_text
from tests.unit.plan.clusters import CONTROL, config_text


@pytest.fixture
def lbforge(tmp_path, monkeypatch):
    """Runs a command in a directory of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("LBFORGE_CONFIG", "RKE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    return lambda *words: CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.fixture
def dead_host(tmp_path):
    """A cluster.yml whose one host is a loopback port that we hold and that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        node = {
            "address": "127.0.0.1",
            "port": held.getsockname()[1],
            "internal_address": "192.0.2.1",
            "role": [*CONTROL, "worker"],
            "ssh_key": new_private_text(),
        }
        (tmp_path / "cluster.yml").write_text(config_text({"cp1": node}))
        yield
