"""Setting the virtual machine up, and seeing what it does."""

import subprocess
import warnings

from lbforge.lab.layout import WORKSTATION_ADDRESS
from tests.lab.harness import LBFORGE

MTU = 1400
# All of it outlasts a reboot.
UNUSUAL = f"""
    fallocate --length 256M /swap
    chmod 600 /swap
    mkswap --quiet /swap
    echo '/swap none swap sw 0 0' >>/etc/fstab
    swapon --all

    echo DNS={WORKSTATION_ADDRESS} >>/etc/systemd/resolved.conf
    ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
    systemctl restart systemd-resolved

    printf '%s\\n' '[Match]' OriginalName=eth0 '[Link]' MTUBytes={MTU} \\
        >/etc/systemd/network/10-mtu.link
    ip link set eth0 mtu {MTU}"""
LOGS = """
    uptime; free -m; docker ps --all
    for name in $(docker ps --all --format '{{.Names}}'); do
        echo "== $name"; docker logs --tail=15 "$name" 2>&1 | cut -c-300
    done
    journalctl --boot --priority=warning --lines=20"""


def make_unusual(lab, host):
    """Swap, systemd-resolved's stub and a small MTU, which no namespace host can show."""
    lab.sh(host, UNUSUAL)


def follow(lab, *arguments):
    """A long command, whose progress `pytest -s` shows as it comes."""
    command = [*LBFORGE, *arguments, f"--config={lab.config}"]
    status = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=1500).returncode
    if status == 1:
        # lbforge's deadlines are for real processors. It finishes what it began when run again.
        warnings.warn(f"`lbforge {arguments[0]}` needed a second run", stacklevel=1)
        print_logs(lab, "cp1")
        status = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=1500).returncode
    assert status == 0


def print_logs(lab, host):
    print(lab.sh(host, LOGS, status=None))
