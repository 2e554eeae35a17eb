"""Image delivery by itself, and what it costs the workstation's uplink."""

import json
from contextlib import contextmanager
from pathlib import Path

from lbforge.cluster.connection import open_session
from lbforge.cluster.desired.state import choose_software
from lbforge.cluster.transport import OverSsh
from lbforge.config.loader import load_config
from lbforge.images import digests, store
from lbforge.lab.network import BRIDGE
from lbforge.lab.system import architecture


def uplink_bytes(lab):
    """What the workstation has sent. The bridge does not count what hosts send to each other."""
    lines = Path(f"/proc/{lab.pid(None)}/net/dev").read_text().splitlines()
    counters = dict(line.strip().split(":") for line in lines[2:])
    return int(counters[BRIDGE].split()[8])


def software_of(lab):
    return choose_software(load_config(lab.config), None, refresh=False)


def one_copy(lab):
    """The bytes of the cluster's images, with each layer counted once."""
    images = [store.find(ref, architecture()) for ref in software_of(lab).images.values()]
    return sum(layer.stat().st_size for layer in {x for image in images for x in image.layers})


def recorded(lab):
    """The state's digests for this machine's architecture, by reference."""
    known = json.loads(lab.state.read_text())["software"]["digests"]
    return {reference: by[architecture()] for reference, by in known.items()}


def digest_on(lab, host, image):
    return digests.of_inspected(json.loads(lab.sh(host, f"docker image inspect {image}"))[0])


def plant(lab, host, reference):
    """Another image under this name, which holds no program."""
    lab.sh(host, f"tar -C /etc -c passwd | docker import - {reference}")


@contextmanager
def session_with(lab, progress):
    with open_session(load_config(lab.config), OverSsh(), progress) as session:
        yield session
