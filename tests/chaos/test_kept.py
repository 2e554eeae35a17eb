"""Replays the kept rounds, each on a lab of its own."""

import os

import pytest

from tests.chaos.clients import Clients
from tests.chaos.cluster import Cluster
from tests.chaos.kept import KEPT
from tests.chaos.play import play
from tests.chaos.rounds import Shape, draw

pytestmark = pytest.mark.long


@pytest.fixture
def cluster(tmp_path, shape):
    cluster = Cluster(tmp_path)
    try:
        cluster.create(Shape.parse(shape))
        yield cluster
    finally:
        if not os.environ.get("LBFORGE_KEEP_LABS"):
            cluster.lab("down")


@pytest.mark.parametrize(("seed", "shape"), [row[:2] for row in KEPT])
def test_a_kept_round_passes(cluster, seed, shape):
    round_ = draw(seed, Shape.parse(shape))
    cluster.settle(round_.before)
    with Clients(cluster).running() as clients:
        report = play(cluster, clients, round_, cluster.directory / "rounds" / str(seed))
    print(report)
    assert report.problems == []
    assert report.strike.inside
