"""Hosts that are an sshd in a network namespace and nothing more, and a bastion on 127.0.0.1.

They share one copy of the lab's Debian. Use this only in namespaces that end with the process.
"""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from pathlib import Path

from lbforge.lab.layout import USER
from lbforge.lab.system import SYSTEM_PATH, write_file
from tests.lab.harness import eventually, run
from tests.lab.observers import enter_network

BASTION = IPv4Address("198.18.0.1")
OWN_DIRECTORIES = ("run", "etc/lbforge", "var/lib")

# In place of `docker --host unix://PATH`, with `system dial-stdio` or `container inspect ID...`.
_DOCKER_CLIENT = r"""#!/bin/sh
socket=${2#unix://} verb="$1 $3 $4"
shift 4
IFS=,
case $verb in
"--host system dial-stdio") exec nc -N -U "$socket" ;;
"--host container inspect")
    printf 'GET /inspect?ids=%s HTTP/1.1\r\n\r\n' "$*" | nc -N -U "$socket" | tail -n 1 ;;
*) echo "no stand-in for docker $verb" >&2; exit 1 ;;
esac
"""
_INSTALL = """
mount -t tmpfs -o size=8g tmpfs "$0"
cd "$0"
mkdir root upper work lower
mount --bind -o ro "$1" lower
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root
mount -t proc proc root/proc
mkdir -p root/etc/lbforge home/.ssh
ssh-keygen -q -t ed25519 -N '' -f root/etc/ssh/ssh_host_ed25519_key
ssh-keygen -q -t ed25519 -N '' -f home/.ssh/id_ed25519
mount --bind /dev root/dev
ip link set lo up
ip address add $2 dev lo
# Gives each host a table of connections of its own. To list one's ports would search everyone's.
own_table=/proc/sys/net/ipv4/tcp_child_ehash_entries
[ ! -e $own_table ] || echo 4096 >$own_table
"""
# $0 is the machine's name. The bastion's network is that of this process, and of pid 1.
_CABLE = """
ip link add eth0 type veth peer name $0 netns 1
ip link set lo up
ip address add $1/16 dev eth0
ip link set eth0 up
nsenter --target 1 --net sh -ec "ip link set $0 up; ip route add $1 dev $0"
"""
_BOOT = f"""
mount -t sysfs sysfs root/sys
for own in {" ".join(OWN_DIRECTORIES)}; do mount --bind machines/$0/$own root/$own; done
mkdir root/run/sshd
exec chroot root /usr/sbin/sshd -D -e
"""


class Hosts:
    def __init__(self, scratch: Path, tree: Path, count: int) -> None:
        self._scratch, self._tree = scratch, tree
        self.addresses = {f"host{n}": str(BASTION + n) for n in range(1, count + 1)}
        self.home = scratch / "home"
        self.key = self.home / ".ssh/id_ed25519"
        self._sshds: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        assert os.getppid() == 1
        os.environ["PATH"] += f":{SYSTEM_PATH}"
        run(["sh", "-ec", _INSTALL, self._scratch, self._tree, str(BASTION)])
        root = self._scratch / "root"
        write_file(root / "usr/bin/docker", _DOCKER_CLIENT, 0o755)
        authorized = root / f"home/{USER}/.ssh/authorized_keys"
        write_file(authorized, self.key.with_suffix(".pub").read_text())
        self._furnish_home((root / "etc/ssh/ssh_host_ed25519_key.pub").read_text())
        self._boot("bastion", ["--mount", "sh", "-ec", _BOOT, "bastion"])
        for name, address in self.addresses.items():
            self._boot(name, ["--mount", "--net", "sh", "-ec", _CABLE + _BOOT, name, address])
        for name in self._sshds:
            self._await_sshd(name)

    def pid(self, name: str) -> int:
        return self._sshds[name].pid

    def path(self, name: str, within: str) -> Path:
        """Of a file in one of a host's OWN_DIRECTORIES."""
        return self._scratch / "machines" / name / within

    def listen(self, name: str, port: int) -> socket.socket:
        """On a host's loopback."""
        with ThreadPoolExecutor(1, initializer=enter_network, initargs=(self, name)) as inside:
            return inside.submit(socket.create_server, ("127.0.0.1", port)).result()

    def processor_seconds(self) -> float:
        """What the hosts and the bastion have used so far. Waits for all logins to end."""
        pids = {1, *(sshd.pid for sshd in self._sshds.values())}
        eventually(lambda: len(list(Path("/proc").glob("[0-9]*"))) == len(pids) + 1, interval=0.1)
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in pids)
        ticks = sum(int(field) for stat in stats for field in stat.split()[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def _furnish_home(self, host_key: str) -> None:
        """As a user has them, so that their cost counts: an SSH config and hashed known_hosts."""
        write_file(self.home / ".ssh/config", "Host *\n    ServerAliveInterval 30\n")
        known = self.home / ".ssh/known_hosts"
        write_file(known, "".join(f"{address} {host_key}" for address in self.addresses.values()))
        run(["ssh-keygen", "-H", "-f", known])

    def _boot(self, name: str, arguments: list[str]) -> None:
        for directory in OWN_DIRECTORIES:
            self.path(name, directory).mkdir(parents=True)
        with self.path(name, "console.log").open("wb") as console:
            self._sshds[name] = subprocess.Popen(
                ["unshare", *arguments],
                cwd=self._scratch,
                env={"PATH": SYSTEM_PATH},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )

    def _await_sshd(self, name: str) -> None:
        sshd, pid_file = self._sshds[name], self.path(name, "run/sshd.pid")
        eventually(lambda: pid_file.exists() or sshd.poll() is not None, interval=0.05)
        assert sshd.poll() is None, f"{name}: {self.path(name, 'console.log').read_text()}"
