"""That commands ask for what they run, and keep the digests that delivery settles."""

import pytest

from tests.unit.commands.world import NEW
from tests.unit.plan.clusters import roles


@pytest.fixture
def asked():
    """Each host and image that is delivered."""
    return set()


@pytest.fixture
def world(bare, asked):
    def deliver(session, versions, needed):
        for host, images in needed.items():
            for image in images:
                asked.add((host, image))
                session.recorded_digests.record(image, "amd64", f"digest of {image}")

    world = bare(roles(1, 1))
    world.deliver = deliver
    world.run()
    return world


def test_the_state_has_the_digests_of_the_pinned_images_and_of_no_others(asked, world):
    world.run("upgrade", kubernetes_version=NEW)
    state = world.state
    pinned = state.software.images.values()
    assert state.software.digests == {image: {"amd64": f"digest of {image}"} for image in pinned}

    asked.clear()
    world.run()
    assert (asked, world.state) == (set(), state)


def test_a_restart_verifies_the_image_though_nothing_has_changed(asked, world):
    asked.clear()
    world.restart("kube-proxy", ["w1"])
    assert ("w1", world.state.software.images["kubernetes"]) in asked
