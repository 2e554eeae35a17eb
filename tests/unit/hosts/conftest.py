import pytest

from lbforge.hosts import hostkeys


@pytest.fixture(autouse=True)
def dot_ssh(tmp_path, monkeypatch):
    """An empty ~/.ssh, no agent and no system-wide known hosts."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr(hostkeys, "KNOWN_HOSTS", ("~/.ssh/known_hosts",))
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh"
