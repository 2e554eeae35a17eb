"""Hosts that have the cluster's images already, for tests that are not about delivering them.

Loading the images is most of what a new host costs. So one host loads them, and the others get
hard links to its layers, which Docker never changes.
"""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from lbforge.cluster.images.deliver import deliver
from lbforge.lab import record
from lbforge.parallel import run_each
from tests.lab.delivery import session_with, software_of
from tests.lab.harness import eventually, run, started_lab
from tests.unit.images.test_supply import Recorded

_shelves = {}
"""By set of images. Each is deleted when the tests end."""


@contextmanager
def stocked_lab(directory, *options, bare=()):
    """A `started_lab` of default hosts, where all but those in `bare` have the images."""
    with started_lab(directory, *options) as lab:
        software, hosts = software_of(lab), [host for host in lab.addresses if host not in bare]
        images = frozenset(software.images.values())
        if images not in _shelves:
            first, shelf = hosts.pop(0), tempfile.TemporaryDirectory(dir=directory.parent)
            with session_with(lab, Recorded()) as session:
                deliver(session, software.versions, {first: images})
            _link_images(_data_root(lab, first), Path(shelf.name))
            _shelves[images] = shelf
        run_each(lambda host: _stock(lab, host, images), hosts)
        yield lab


def _stock(lab, host, images):
    _link_images(Path(_shelves[images].name), _data_root(lab, host))
    lab.sh(host, "kill $(cat /run/docker.pid)")  # It reads its list of images only at its start.
    eventually(lambda: lab.execute(host, "docker", "image", "inspect", *images))


def _data_root(lab, host):
    return record.Lab.load(lab.directory).machine(host).root / "var/lib/docker"


def _link_images(source, target):
    run(["cp", "--archive", "--link", "--force", source / "image", source / "overlay2", target])
