import time
from functools import cache

import pytest

from lbforge.pki.certificates import issue
from tests.unit.commands.world import World
from tests.unit.plan.clusters import STATE, roles

# It is pure, and a quarter of these tests' time.
issue_once = cache(issue)


@pytest.fixture
def bare(tmp_path_factory, monkeypatch):
    """Makes a World of hosts that hold nothing yet."""
    sleep = time.sleep
    for target, value in {
        "hosts.docker.files.write": lambda host, _, tree: host.docker.write(tree),
        "hosts.docker.files.read": lambda host, *_: host.docker.read(),
        "hosts.docker.files.read_through": lambda host, *_: host.docker.read(),
        "engine.rollout.POLL_SECONDS": 0.002,
        "kube.drain.POLL_SECONDS": 0.002,
        "pki.keyring.issue": issue_once,
        "state.model.new_keyring": lambda *_: STATE.keyring,
        "phases.encryption.rotation.renew_tokens": lambda *_: None,
    }.items():
        monkeypatch.setattr(f"lbforge.{target}", value)
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(seconds / 1000))
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setenv("LBFORGE_SSH_CONFIG", "none")

    def make(hosts=None):
        return World(tmp_path_factory.mktemp("world"), hosts or roles())

    return make


@pytest.fixture
def running(bare):
    """Makes a World whose cluster is up."""

    def make(hosts=None, **settings):
        world = bare(hosts)
        world.run(**settings)
        return world

    return make
