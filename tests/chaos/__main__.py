"""Random operations under random faults, on a lab. As root, from the top of the checkout."""

import argparse
import secrets
import signal
import sys
import time
from pathlib import Path

from tests.chaos.clients import Clients
from tests.chaos.cluster import Cluster
from tests.chaos.play import Report, play
from tests.chaos.rounds import Shape, draw


def parse_arguments() -> argparse.Namespace:
    def shape(text: str) -> Shape:
        try:
            return Shape.parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None

    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=secrets.randbelow(10**6), help="of the first round")
    add("--rounds", type=int, default=50)
    add("--minutes", type=float, default=90, help="after which no round begins")
    add("--shape", type=shape, help=f"the cluster to start from, such as {Shape()}")
    add("--dir", type=Path, default=Path(".chaos"), help="for the lab and the logs")
    add("--keep", action="store_true", help="leave the lab up; one that was up before stays anyway")
    return parser.parse_args()


def play_rounds(cluster: Cluster, shape: Shape, options, reports: list[Report]) -> None:
    deadline = time.monotonic() + 60 * options.minutes
    print(f"seed {options.seed}; preparing {shape} in {cluster.directory}", flush=True)
    cluster.create(shape)
    with Clients(cluster).running() as clients:
        for seed in range(options.seed, options.seed + options.rounds):
            if time.monotonic() > deadline:
                return
            round_, logs = draw(seed, shape), cluster.directory / "rounds" / str(seed)
            reports.append(play(cluster, clients, round_, logs))
            print(reports[-1], flush=True)
            shape = round_.operation.after
            if reports[-1].problems:
                replay = f"--seed {seed} --rounds 1 --shape {round_.before}"
                print(f"    see {logs}; replay with {replay}", flush=True)
                if round_.operation.is_rotation and reports[-1].results[-1].status:
                    cluster.lbforge(*round_.operation.command, status=None)
                cluster.settle(shape)


def main() -> int:
    options, reports, completed = parse_arguments(), list[Report](), False
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    cluster = Cluster(options.dir.resolve())
    was_up = cluster.is_up()
    shape = options.shape or (cluster.shape() if was_up and cluster.state.exists() else Shape())
    try:
        play_rounds(cluster, shape, options, reports)
        completed = True
    except KeyboardInterrupt:
        print("interrupted")
    except AssertionError as error:
        print(f"the cluster could not be settled: {error}")
    finally:
        failed = [str(report.round.seed) for report in reports if report.problems]
        inside = sum(report.strike.inside for report in reports)
        print(f"{len(reports)} rounds, {inside} hit; failed: {', '.join(failed) or 'none'}")
        if not (was_up or options.keep):
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            cluster.lab("down", status=None)
    return 0 if completed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
