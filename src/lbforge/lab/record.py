"""A lab's directory, and the record in it of what the lab consists of."""

import json
from pathlib import Path
from typing import NamedTuple

from lbforge.errors import InputError
from lbforge.lab.cgroups import Cgroup
from lbforge.lab.layout import Host
from lbforge.lab.machine import Machine
from lbforge.lab.process import Process
from lbforge.lab.system import write_file
from lbforge.lab.vm import VirtualMachine

HOME = ".lbforge-lab"
RECORD = f"{HOME}/lab.json"
CLUSTER_FILE = "cluster.yml"
# What `lbforge up` writes beside the cluster file.
STATE_FILE = "cluster.lbstate"
KUBECONFIG = "kube_config_cluster.yml"


class Lab(NamedTuple):
    directory: Path
    hosts: tuple[Host, ...]
    bastion_port: int
    cgroup: Cgroup
    mirror_port: int = 0

    @classmethod
    def load(cls, directory: Path) -> "Lab":
        directory = directory.resolve()
        try:
            record = json.loads((directory / RECORD).read_text())
            hosts = (
                Host(name, address, tuple(roles), *rest)
                for name, address, roles, *rest in record["hosts"]
            )
            cgroup = Cgroup(tuple(map(Path, record["cgroup"])))
            if not cgroup.belongs_to_a_lab():
                raise ValueError("it names a cgroup that no lab made")
            return cls(
                directory,
                tuple(hosts),
                record["bastion_port"],
                cgroup,
                record.get("mirror_port", 0),
            )
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"there is no lab in {directory}", hint="start one with `lbforge lab up`"
            ) from None
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{directory / RECORD} is damaged: {error}", hint="run `lbforge lab down`"
            ) from None

    def save(self) -> None:
        record = {
            "hosts": self.hosts,
            "bastion_port": self.bastion_port,
            "mirror_port": self.mirror_port,
            "cgroup": [str(directory) for directory in self.cgroup.directories],
        }
        write_file(self.directory / RECORD, json.dumps(record))

    @property
    def home(self) -> Path:
        return self.directory / HOME

    @property
    def ssh_key(self) -> Path:
        return self.home / "id_ed25519"

    @property
    def programs(self) -> Path:
        """A link to the directory that comes first on the workstation's PATH."""
        return self.home / "bin"

    @property
    def visitors(self) -> Cgroup:
        """Holds the processes that use the workstation's network and none of its files."""
        return self.cgroup.child("visitors")

    @property
    def workstation(self) -> Machine:
        return self.machine("workstation")

    def machine(self, name: str) -> Machine:
        virtual = any(host.vm for host in self.hosts if host.name == name)
        kind = VirtualMachine if virtual else Machine
        return kind(name, self.home / name, self.cgroup.child(name))

    def cut_marker(self, host: Host) -> Path:
        """Exists while the host is unplugged, which neither a reboot nor a reinstall changes."""
        return self.home / f"{host.name}.cut"

    def host(self, name: str) -> Host:
        for host in self.hosts:
            if host.name == name:
                return host
        names = ", ".join(host.name for host in self.hosts)
        raise InputError(f"the lab has no host {name!r}; its hosts are {names}")

    def running_workstation(self) -> Process:
        if init := self.workstation.init():
            return init
        raise InputError(
            f"the lab in {self.directory} is not running",
            hint="start it again with `lbforge lab up`, or remove it with `lbforge lab down`",
        )
