from pathlib import Path

import pytest

from lbforge.config.loader import parse_config
from lbforge.errors import InputError

ONE_NODE = "nodes: [{address: a.example.com, user: u, role: [etcd, controlplane, worker]}]\n"


@pytest.fixture(scope="session")
def load():
    """Parse text; one node is added at its end unless it lists nodes."""

    def parse(text, path=Path("/site/cluster.yml")):
        return parse_config(text if "nodes:" in text else f"{text}\n{ONE_NODE}", path)

    return parse


@pytest.fixture(scope="session")
def errors(load):
    def of(text):
        with pytest.raises(InputError) as raised:
            load(text)
        return list(raised.value.details) or [str(raised.value)]

    return of
