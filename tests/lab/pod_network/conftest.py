import os
import shutil
from pathlib import Path

import pytest

from tests.lab.pod_network.hosts import CNI_PATH, Host
from tests.unit.agent.namespaces import Namespace


@pytest.fixture
def made():
    namespaces = []
    yield lambda namespace: namespaces.append(namespace) or namespace
    for namespace in namespaces:
        namespace.close()


@pytest.fixture(autouse=True)
def iptables(request, tmp_path, monkeypatch):
    """Puts one iptables back end first on PATH, as the plan does."""
    back_end = getattr(request, "param", "nft")
    program = shutil.which(f"xtables-{back_end}-multi")
    if not (program and shutil.which("nft") and Path(CNI_PATH).exists()):
        pytest.skip("needs the packages iptables, nftables and containernetworking-plugins")
    for name in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            (tmp_path / f"{name}{suffix}").symlink_to(program)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


@pytest.fixture
def switch(made):
    switch = made(Namespace())
    switch.sh("ip link add lan up type bridge; ip address add 192.0.2.254/24 dev lan")
    return switch


@pytest.fixture
def one(made, switch, tmp_path):
    return made(Host(1, switch, tmp_path))


@pytest.fixture
def two(made, switch, tmp_path):
    return made(Host(2, switch, tmp_path))
