"""Times create, upgrade and an unchanged `up` on 3+1 lab hosts, against kubeadm and the floor.

As root, from the top of the checkout: python -m benchmarks.lifecycle [ROUNDS] [--beside REV]

"Until ready" is when an outside observer first sees every API server and Node ready at the right
version. The figure without those words is until the tool exits. A cold start comes first, which
delivers the images; then the contenders take turns on the same hosts. With --beside, that commit's
lbforge takes a turn too, and both use the conda-forge images, which every release can build.
"""

import argparse
import os
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.distance import far_from, measure_round_trip
from benchmarks.figures import Figures, show_phases
from benchmarks.finish import until_ready
from benchmarks.floor import Floor
from benchmarks.kubeadm.driver import Kubeadm
from benchmarks.kubeadm.hosts import Hosts
from benchmarks.lab_hosts import operator_tls
from lbforge.balancer.haproxy import API_PORT
from lbforge.lab.layout import ENDPOINT_ADDRESS
from tests.lab.harness import NEW, OLD, Lab, started_lab
from tests.lab.observers import admin_tls, api_client, observing
from tests.lab.releases import IMAGES, build_images, environment_of

CONTENDERS = ("lbforge", "kubeadm", "floor")
UNCHANGED_SAMPLES = 5
ROUND_TRIP = 0.1
REQUEST_INTERVAL = 0.06
RATIOS = (
    ("lbforge create", "kubeadm create"),
    ("lbforge upgrade", "kubeadm upgrade"),
    ("floor", "kubeadm create"),
    ("lbforge create", "floor"),
    *(
        (f"lbforge {command}", f"earlier {command}")
        for command in ("create", "upgrade", "unchanged up", "unchanged up from afar", "--help")
    ),
)
Environment = dict[str, str] | None


class Race:
    def __init__(self, lab: Lab, figures: Figures, *, upgrades: bool) -> None:
        self._lab, self._figures, self._upgrades = lab, figures, upgrades
        self._config = f"--config={lab.config}"

    def cold_start(self) -> Floor:
        self._create("cold lbforge create")
        floor = Floor(self._lab)
        self._upgrade_and_remove("cold lbforge upgrade")
        return floor

    def warm_up(self, env: Environment) -> None:
        """Gives the hosts an earlier lbforge's images, as the cold start does today's."""
        self._create("cold earlier create", env)
        self._upgrade_and_remove("cold earlier upgrade", env)

    def lbforge(self, who: str = "lbforge", env: Environment = None) -> None:
        self._create(f"{who} create", env)
        self._unchanged(f"{who} unchanged up", env)
        with far_from(self._lab, ROUND_TRIP):
            self._figures.add("round trip, ms", measure_round_trip(self._lab, "cp1") * 1000)
            self._unchanged(f"{who} unchanged up from afar", env)
        self._upgrade_and_remove(f"{who} upgrade", env)

    def kubeadm(self, hosts: Hosts) -> None:
        tool, figures = Kubeadm(hosts), self._figures
        credentials = partial(admin_tls, tool.lab)
        with hosts.prepared():
            name = "kubeadm create"
            with self._finish(name, OLD, credentials), figures.timing(name):
                show_phases(name, tool.create())
            if self._upgrades:
                tool.wait_for_pods()
                name = "kubeadm upgrade"
                with (
                    self._requests(name, tool.lab, hosts.endpoint),
                    self._finish(name, NEW, credentials),
                    figures.timing(name),
                ):
                    show_phases(name, tool.upgrade())

    def floor(self, floor: Floor) -> None:
        with floor.created(), self._finish("floor", OLD):
            floor.start()

    def _create(self, name: str, env: Environment = None) -> None:
        with self._finish(name, OLD):
            self._figures.measure(name, "up", self._config, env=env)

    def _unchanged(self, name: str, env: Environment = None) -> None:
        for _ in range(UNCHANGED_SAMPLES):
            self._figures.measure(name, "up", self._config, env=env)

    def _upgrade_and_remove(self, name: str, env: Environment = None) -> None:
        lab = self._lab
        with lab.config_restored():
            if self._upgrades:
                lab.set("kubernetes_version", NEW)
                with self._requests(name, lab, ENDPOINT_ADDRESS), self._finish(name, NEW):
                    self._figures.measure(name, "upgrade", self._config, env=env)
            lab.lbforge("remove", "--force", env=env)

    def _finish(self, name: str, version: str, credentials=None):
        os.sync()  # Or etcd would wait for the disk to take what the set-up wrote.
        credentials = credentials or partial(operator_tls, self._lab)
        return until_ready(self._lab, self._figures, name, version, credentials)

    @contextmanager
    def _requests(self, name: str, lab: Lab, endpoint: str):
        """Reads through the load balancer, each on a new connection and never retried."""
        with observing(lab, None, api_client(lab, endpoint, API_PORT), REQUEST_INTERVAL) as client:
            yield
        self._figures.add(f"{name}, requests", len(client.results) + len(client.failures))
        self._figures.add(f"{name}, failed requests", len(client.failures))
        for failure in client.failures[:5]:
            print(f"  {failure}", flush=True)


def show_ratios(figures: Figures) -> None:
    for pair in RATIOS:
        for measure in (" until ready, s", " until ready, machine's CPU s", ", s"):
            ours, theirs = (figures.median(name + measure) for name in pair)
            if ours and theirs:
                print(f"{' / '.join(pair)}{measure}: {ours / theirs:.2f}")


def run_rounds(
    race: Race, lab: Lab, contenders: list[str], rounds: int, earlier: Environment
) -> None:
    floor = race.cold_start() if {"lbforge", "floor"}.intersection(contenders) else None
    if earlier:
        race.warm_up(earlier)
        contenders = [*contenders, "earlier"]
    hosts = Hosts(lab) if "kubeadm" in contenders else None
    turns = {
        "lbforge": race.lbforge,
        "earlier": partial(race.lbforge, "earlier", earlier),
        "kubeadm": partial(race.kubeadm, hosts),
        "floor": partial(race.floor, floor),
    }
    for number in range(1, rounds + 1):
        for contender in contenders:
            print(f"\nRound {number} of {rounds}: {contender}", flush=True)
            turns[contender]()


def build_for_both(lab: Lab, earlier: dict[str, str]) -> None:
    lab.set("images", IMAGES)
    for version in (NEW, OLD):
        lab.set("kubernetes_version", version)
        for environment in (os.environ, earlier):
            build_images(lab, environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rounds", type=int, nargs="?", default=3)
    parser.add_argument("--only", action="append", choices=CONTENDERS, help="repeatable")
    parser.add_argument("--no-upgrade", action="store_true")
    parser.add_argument("--beside", metavar="REV", help="also time this commit's lbforge")
    options = parser.parse_args()

    figures = Figures(live=True)
    versions = (f"--kubernetes-version={version}" for version in (OLD, NEW))
    try:
        with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as source:
            earlier = environment_of(options.beside, Path(source)) if options.beside else None
            for _ in range(5):
                figures.measure("lbforge --help", "--help")
                if earlier:
                    figures.measure("earlier --help", "--help", env=earlier)
            with started_lab(Path(directory), "--workers=1", *versions) as lab:
                if earlier:
                    build_for_both(lab, earlier)
                race = Race(lab, figures, upgrades=not options.no_upgrade)
                run_rounds(race, lab, options.only or CONTENDERS, options.rounds, earlier)
    finally:
        print()
        figures.show()
        show_ratios(figures)


if __name__ == "__main__":
    main()
