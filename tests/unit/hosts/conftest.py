import pytest


@pytest.fixture(autouse=True)
def dot_ssh(tmp_path, monkeypatch):
    """An empty ~/.ssh and no agent."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.delenv("LBFORGE_SSH_CONFIG", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh"
