"""Times an unchanged `up` over 200 SSH hosts behind one bastion.

lbforge, the network and every sshd are real, and the sshds have Debian's default settings.
Docker, its client, Kubernetes and etcd are a STAND-IN, which answers at once. A first `up`,
which is not timed, creates the cluster in it.

As root, from the top of the checkout: python -m benchmarks.fleet [--hosts N] [--rounds N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.figures import Figures
from benchmarks.fleet.hosts import Hosts
from benchmarks.fleet.stand_in import StandIn
from lbforge.lab.layout import USER
from lbforge.lab.software.debian import machine_tree
from lbforge.lab.system import require_root
from lbforge.progress import Progress
from tests.lab.harness import LBFORGE, run

LABEL = "real OpenSSH; a stand-in for Docker, Kubernetes and etcd"
# No uplink, and every process and mount ends with the benchmark.
ISOLATED = ("unshare", "--net", "--mount-proc", "--pid", "--kill-child")
# As pid 1, the shell collects the hosts' orphans.
INIT = ("sh", "-c", '"$@"; exit', "init")
CONTROL_PLANES = 3


def cluster_file(hosts: Hosts) -> str:
    nodes = [
        {
            "address": address,
            "hostname_override": name,
            "user": USER,
            "role": ["controlplane", "etcd"] if number < CONTROL_PLANES else ["worker"],
        }
        for number, (name, address) in enumerate(hosts.addresses.items())
    ]
    document = {
        "ssh_key_path": str(hosts.key),
        "bastion_host": {"address": "127.0.0.1", "user": USER, "ssh_key_path": str(hosts.key)},
        "services": {"kube-controller": {"cluster_cidr": "10.64.0.0/10"}},
        "load_balancer": {"pools": [{"name": "public", "addresses": ["198.18.255.0/25"]}]},
        "nodes": nodes,
    }
    return yaml.safe_dump(document)


def processor_seconds(hosts: Hosts) -> dict[str, float]:
    """All of these share this machine, whereas real hosts bring their own processors."""
    theirs, ours = hosts.processor_seconds(), os.times()
    return {
        "lbforge": ours.children_user + ours.children_system,
        "the hosts and the bastion": theirs,
        "the stand-in": ours.user + ours.system,
    }


def measure(scratch: Path, tree: Path, count: int, rounds: int) -> None:
    hosts = Hosts(scratch, tree, count)
    hosts.start()
    os.environ["HOME"] = str(hosts.home)
    os.environ.pop("SSH_AUTH_SOCK", None)
    path = scratch / "cluster.yml"
    path.write_text(cluster_file(hosts))
    config, figures = f"--config={path}", Figures()

    plan = json.loads(run([*LBFORGE, "plan", "--offline", "--output=json", config]).stdout)
    stand_in = StandIn(hosts, {p["image"] for host in plan["hosts"] for p in host["processes"]})
    print(f"Creating a cluster of {count} hosts ({LABEL})", flush=True)
    with stand_in.recording():
        run([*LBFORGE, "up", "--disable-port-check", config])
    state = path.with_suffix(".lbstate").read_bytes()

    for _ in range(rounds):
        before = processor_seconds(hosts)
        with stand_in.recording() as record:
            figures.measure(f"unchanged up, {count} hosts", "up", config)
        for whose, seconds in processor_seconds(hosts).items():
            figures.add(f"CPU of {whose}, s", seconds - before[whose])
        assert not record.changes, f"`up` changed {sorted(record.changes)}"
        assert path.with_suffix(".lbstate").read_bytes() == state, "`up` changed the state"
        missed = stand_in.due_visits() - record.visits
        assert not missed, f"`up` did not look at {sorted(missed)}"
    print(f"Each run read every host's containers and files, and probed every process ({LABEL})")
    figures.show()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.hosts <= CONTROL_PLANES:
        parser.error(f"--hosts must be more than {CONTROL_PLANES}")
    require_root()
    tree = machine_tree(Progress())
    if options.inside:
        measure(options.inside, tree, options.hosts, options.rounds)
        return
    with tempfile.TemporaryDirectory() as scratch:
        again = [sys.executable, "-m", "benchmarks.fleet", *sys.argv[1:], f"--inside={scratch}"]
        sys.exit(subprocess.call([*ISOLATED, *INIT, *again]))


if __name__ == "__main__":
    main()
