"""Erasing etcd's log where `wal-dir` puts it. It holds data, and a new member would replay it."""

import posixpath

from lbforge.engine.host_effects import HostEffects
from lbforge.plan.data_flags import UNMOUNTED, WAL, Launch
from lbforge.services import etcd
from lbforge.state.model import State

_NUMBER = "0" + "?" * 15
# The directory is the user's, and may hold more. A segment is named SEQUENCE-INDEX.wal.
_ERASE = f"""
cd /mnt
erase() {{
    segment={_NUMBER}-{_NUMBER}.wal
    rm -f "./$1"/$segment "./$1"/$segment.broken "./$1"/[01].tmp
}}
erase "$1"
if [ -n "$2" ]; then
    for aside in "$1$2"*; do erase "$aside"; rmdir "./$aside" 2>/dev/null || :; done
fi
"""


def erase_wal(host: HostEffects, state: State | None, image: str, *, with_corrupt: bool) -> None:
    """etcd must have stopped. `with_corrupt` is for the logs that were set aside too."""
    if member := host.seen.containers.get(etcd.NAME):
        anchors = Launch.found(etcd.NAME, member).data_flags()
    else:
        anchors = state.anchors.get(etcd.NAME, {}) if state else {}
    place = next(iter(anchors.get(WAL, ())), "")
    if place.startswith("/") and not place.endswith(UNMOUNTED):
        parent, name = posixpath.split(place)
        aside = f".{etcd.CORRUPT_PREFIX}" if with_corrupt else ""
        command = ["sh", "-ec", _ERASE, "wal", name, aside]
        host.run("erase etcd's log", image, command, Binds=[f"{parent}:/mnt"])
