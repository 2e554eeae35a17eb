"""Changing the sshd of a lab host, or of the bastion, whose name is None."""

from contextlib import contextmanager

from lbforge.cache import cache_dir
from tests.lab.harness import run

_DROP_IN = "/etc/ssh/sshd_config.d/0-test.conf"
_RELOAD = """pid=$(cat /run/sshd.pid); rm /run/sshd.pid; kill -HUP $pid
    timeout 30 sh -c 'until [ -s /run/sshd.pid ]; do sleep 0.01; done'"""

HARDENED = "MaxSessions 1\nAllowTcpForwarding no\nBanner /etc/issue.net"
NOISY = {"/etc/ssh/sshrc": "printf 'Last login: today\\n{\"quota\": 1}'; echo 'no tty' >&2"}


def as_root(lab, host, script, text=""):
    """Unlike `lab.sh`, this also enters the workstation's own files."""
    enter = ["nsenter", f"--target={lab.pid(host)}", "--mount", "--pid", "--net", "--root", "--wd"]
    return run([*enter, "sh", "-ec", f"PATH=/usr/sbin:/usr/bin; {script}"], input=text).stdout


@contextmanager
def sshd_with(lab, host, settings="", files=None):
    # Or the refusals of one test would have sshd turn the next away. Debian 12's has no penalties.
    if "persourcepenalties" in as_root(lab, host, "sshd -T").lower():
        settings += "\nPerSourcePenalties no"
    files = {_DROP_IN: f"{settings}\n", **(files or {})}
    try:
        for path, text in files.items():
            as_root(lab, host, f"cat >{path}; chmod 755 {path}", text)
        as_root(lab, host, _RELOAD)
        yield
    finally:
        as_root(lab, host, f"rm -f {' '.join(files)}; {_RELOAD}")


def drop_connections(lab, host):
    """Ends what the host's sshd has forked for each connection."""
    as_root(lab, host, "kill -KILL $(pgrep -P $(pgrep -d, -P $(cat /run/sshd.pid)))")


def move_home(monkeypatch, home):
    """Returns an empty ~/.ssh. There is no agent, and the cache stays where it is."""
    monkeypatch.setenv("LBFORGE_CACHE", str(cache_dir()))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (home / ".ssh").mkdir()
    return home / ".ssh"


def bastion_as_gate(lab):
    """The end of an SSH config. It needs no known_hosts, also where the real ssh reads it."""
    return f"""
Host gate
    HostName 127.0.0.1
    Port {lab.info["bastion"]["port"]}
    IdentityFile {lab.info["ssh_key_path"]}
    IdentityAgent none
    UserKnownHostsFile /dev/null
    StrictHostKeyChecking no
    LogLevel ERROR
Host *
    User {lab.info["user"]}
"""
