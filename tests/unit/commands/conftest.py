from copy import deepcopy

import pytest

from tests.unit.commands.world import World
from tests.unit.plan.clusters import roles


@pytest.fixture
def bare(tmp_path_factory, monkeypatch):
    """Makes a World of hosts that hold nothing yet."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setenv("LBFORGE_SSH_CONFIG", "none")
    monkeypatch.setenv("LBFORGE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))

    def make(hosts=None):
        return World(tmp_path_factory.mktemp("world"), hosts or roles())

    return make


@pytest.fixture(scope="session")
def originals():
    return {}


@pytest.fixture
def running(bare, originals, tmp_path_factory):
    """Makes a World whose cluster is up. Those of the same file are copies of one cluster."""

    def make(hosts=None, **settings):
        if (key := repr((hosts or roles(), settings))) not in originals:
            world = bare(deepcopy(hosts))
            world.run(**deepcopy(settings))
            originals[key] = world
        return originals[key].copy(tmp_path_factory.mktemp("world"))

    return make
