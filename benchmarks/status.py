"""Times `status` on 3+2 lab hosts: well, and with hosts that are off, hung or just booted.

As root, from the top of the checkout: python -m benchmarks.status [ROUNDS]
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.figures import Figures
from lbforge.parallel import run_each
from tests.lab.harness import Lab, eventually, started_lab

DROP = "INPUT -j DROP"


@contextmanager
def fault(
    begin: Callable[[str], object], end: Callable[[str], object], *hosts: str
) -> Iterator[None]:
    run_each(begin, hosts)
    try:
        yield
    finally:
        run_each(end, hosts)


def measure(lab: Lab, figures: Figures, rounds: int) -> None:
    def time(name: str, exit_code: int | None = 1) -> None:
        for _ in range(rounds):
            with figures.timing(name):
                lab.lbforge("status", status=exit_code)

    def shell(begin: str, end: str, *hosts: str):
        return fault(partial(lab.sh, script=begin), partial(lab.sh, script=end), *hosts)

    off = partial(fault, partial(lab.lab, "stop"), partial(lab.lab, "start"))
    dropping = partial(shell, f"iptables -I {DROP}", f"iptables -D {DROP}")

    def frozen(program: str, *hosts: str):
        return shell(f"kill -STOP $(pidof {program})", f"kill -CONT $(pidof {program})", *hosts)

    time("all is well", 0)
    faults = {
        "a worker drops all packets": dropping("w1"),
        "Docker hangs on a control-plane host": frozen("dockerd", "cp1"),
        "an API server hangs": frozen("kube-apiserver", "cp1"),
        "two control-plane hosts drop all packets": dropping("cp1", "cp2"),
        "all hosts are off": off(*lab.addresses),
    }
    for name, caused in faults.items():
        eventually(lab.healthy)
        with caused:
            time(name)
    time("all hosts have just booted", None)


def main() -> None:
    figures = Figures(live=True)
    with tempfile.TemporaryDirectory() as directory, started_lab(Path(directory)) as lab:
        lab.lbforge("up")
        measure(lab, figures, int(sys.argv[1]) if sys.argv[1:] else 3)
    figures.show()


if __name__ == "__main__":
    main()
