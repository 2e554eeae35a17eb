"""What `lbforge validate` costs on the largest file that it takes, and on files that it refuses.

From the top of the checkout: python -m benchmarks.loader
"""

import os
import subprocess
import sys
import tempfile
from multiprocessing import Process
from pathlib import Path

from lbforge.config.loader import MAX_BYTES, MAX_NODES

NODE = """\
- address: 172.16.{high}.{low}
  port: "22"
  internal_address: 172.17.{high}.{low}
  role: [{role}]
  hostname_override: node-{number}.example.com
  user: deploy
  docker_socket: /var/run/docker.sock
  ssh_key: ""
  ssh_key_path: ~/.ssh/id_ed25519
  ssh_cert: ""
  ssh_cert_path: ""
  labels:
{labels}
  taints:
  - {{key: dedicated, value: batch, effect: NoSchedule}}
"""
WIDE_RANGE = "services: {kube-controller: {cluster_cidr: 10.64.0.0/10}}\n"


def nodes(count: int) -> str:
    """As `rke config` writes them, with ten labels and a taint each."""
    labels = "\n".join(f"    example.com/label-{n}: value-{n}" for n in range(10))
    return f"{WIDE_RANGE}nodes:\n" + "".join(
        NODE.format(
            number=n,
            high=n // 250,
            low=n % 250 + 1,
            role="etcd, controlplane" if n < 3 else "worker",
            labels=labels,
        )
        for n in range(count)
    )


def aliases() -> str:
    rows = (f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
    return "x-0: &a0 x\n" + "".join(rows)


FILES = {
    "3 nodes": lambda: nodes(3),
    "5,000 nodes": lambda: nodes(MAX_NODES),
    "5,001 nodes": lambda: nodes(MAX_NODES + 1),
    "100,000 short nodes": lambda: "nodes:\n" + "- {address: a, user: u}\n" * 100_000,
    "11 MB": lambda: "#" * (MAX_BYTES + 1_000_000),
    "10 MB of brackets": lambda: "[" * MAX_BYTES,
    "9^29 values by aliases": aliases,
    "10 MB of values": lambda: "a: [" + "b," * (MAX_BYTES // 2 - 9) + "]",
    "10 MB of empty mappings": lambda: "a: [" + "{}," * (MAX_BYTES // 3 - 9) + "]",
    "10 MB of keys": lambda: "".join(f"k{n}:\n" for n in range(MAX_BYTES // 10)),
    "125,000 misspelt keys": lambda: (
        "nodes:\n" + f"- {{{', '.join(f'adres{n}: a' for n in range(25))}}}\n" * MAX_NODES
    ),
    "10 MB of documents": lambda: "---\n" * (MAX_BYTES // 4),
    "10 MB of lines, then a mistake": lambda: "\n" * (MAX_BYTES - 9) + "a: [",
}


def write(path: Path, name: str) -> None:
    path.write_text(FILES[name]())


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cluster.yml")
        for name in FILES:
            # Not in this process, whose peak memory a child would report as its own.
            writer = Process(target=write, args=(path, name))
            writer.start()
            writer.join()
            command = [sys.executable, "-m", "lbforge", "validate", f"--config={path}"]
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            verdict = {0: "accepted", 2: "refused"}.get(child.returncode, "CRASHED")
            seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            print(f"{name:32} {verdict:9} {seconds:5.2f} s of CPU {megabytes:4.0f} MB")


if __name__ == "__main__":
    main()
