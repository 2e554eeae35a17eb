"""Building each member's new data beside the old, and putting it in the old one's place."""

import re
import secrets
import threading
import time
from collections.abc import Iterator
from typing import IO

from lbforge.backup.archive import CHUNK
from lbforge.cluster.observed import Observed
from lbforge.config.model import Role
from lbforge.engine.effects import Effects
from lbforge.engine.etcd.restore_marker import ASIDE_PREFIX, aside_directory
from lbforge.hosts.docker import tasks
from lbforge.hosts.errors import HostError
from lbforge.parallel import attempt_each, run_each
from lbforge.services import etcd
from lbforge.services.cluster import Member
from lbforge.services.system_images import etcd_shell_image, snapshot_tool

BUILD_SECONDS = 1800
# The new revision follows the clock, so it is beyond any that a client has seen, even one from an
# earlier restore. No etcd writes this fast, and the numbers stay exact in JSON's doubles.
REVISIONS_A_SECOND = 100_000
LEAST_BUMP = 1_000_000_000

_CLEAR = "rm -rf /data/restoring /data/restoring.db"
_FINISH = "rm /data/restoring.db; sync -f /data/restoring"
# Once `set-aside-in` names the directory, `member` is what an earlier attempt put there.
_SWAP = """
aside=$0 part=$1 attempt=$2
cd /data
chmod 700 .
[ "$(cat set-aside-in 2>/dev/null)" != "$aside" ] && into=$aside || into=$aside/attempt-$attempt
if [ -d member ]; then mkdir -p "$into"; mv -T member "$into/member"; fi
echo "$aside" >set-aside-in.new
sync -f .
mv set-aside-in.new set-aside-in
if [ "$part" = member ]; then mv restoring/member member; rmdir restoring; fi
sync -f .
ls -d before-restore-*/member 2>/dev/null | tail -n 10
"""


def build_data(effects: Effects, snapshot: IO[bytes]) -> None:
    """etcd, if it runs, goes on undisturbed."""
    members, size, reading = (
        effects.want.cluster.etcd_members,
        snapshot.seek(0, 2),
        threading.Lock(),
    )
    revision = int(time.time()) * REVISIONS_A_SECOND
    common = (
        "--initial-cluster="
        + ",".join(f"{etcd.member_name(m.name)}={etcd.peer_url(m)}" for m in members),
        # It gives new ids, so that a member of the old cluster that comes back is turned away.
        f"--initial-cluster-token={secrets.token_hex(8)}",
    )

    def chunks() -> Iterator[bytes]:
        for offset in range(0, size, CHUNK):
            with reading:
                snapshot.seek(offset)
                chunk = snapshot.read(CHUNK)
            yield chunk

    def build(member: Member) -> None:
        effects.progress.host(member.name, f"receiving the snapshot ({size / 1e6:.0f} MB)")
        _shell(effects, member.name, "clear away an earlier attempt", _CLEAR)
        tasks.upload(
            effects.on(member.name).for_one_write(),
            effects.want.cluster.paths.etcd,
            "restoring.db",
            size,
            chunks(),
        )
        effects.progress.host(member.name, "building etcd's data")
        own = (
            f"--name={etcd.member_name(member.name)}",
            f"--initial-advertise-peer-urls={etcd.peer_url(member)}",
        )
        bump = max(revision - _revision_of_snapshot(effects, member.name), LEAST_BUMP)
        target = ("--data-dir=/data/restoring", f"--bump-revision={bump}", "--mark-compacted")
        _snapshot_tool(effects, member.name, "restore", *target, *common, *own)
        _shell(effects, member.name, "build etcd's data", _FINISH)

    run_each(build, members)


def discard_data(effects: Effects) -> None:
    """What a build that failed has left may be what fills the disk."""
    members = [member.name for member in effects.want.cluster.etcd_members]
    attempt_each(lambda name: _shell(effects, name, "clear away the attempt", _CLEAR), members)


def data_holders(seen: Observed) -> list[str]:
    """The members, and the hosts that were members and must not come back as such."""
    return [
        name
        for name, host in seen.hosts.items()
        if Role.ETCD in host.node.role
        or any(path.startswith(f"{etcd.NAME}/") for path in seen.hosts[name].files)
    ]


def swap_data(effects: Effects, holders: list[str]) -> str:
    """Returns the directory that has the old data, on the hosts that had any."""
    aside, attempt, root = (
        aside_directory(effects),
        secrets.token_hex(4),
        effects.want.cluster.paths.etcd,
    )

    def swap(name: str) -> list[str]:
        effects.progress.host(name, f"setting the old data aside in {root}/{aside}")
        part = "member" if Role.ETCD in effects.on(name).seen.node.role else "none"
        return _shell(effects, name, "put the restored data in place", _SWAP, aside, part, attempt)

    said = {line.partition("/")[0] for lines in run_each(swap, holders) for line in lines}
    for earlier in sorted(name for name in said - {aside} if name.startswith(ASIDE_PREFIX)):
        effects.progress.note(f"what an earlier restore replaced is still in {root}/{earlier}")
    return f"{root}/{aside}"


def _revision_of_snapshot(effects: Effects, name: str) -> int:
    said = _snapshot_tool(effects, name, "status", "--write-out=json")
    if not (found := re.search(r'"revision": *(\d+)', "\n".join(said))):
        raise HostError(f"{name}: could not read the snapshot's revision", details=said)
    return int(found[1])


def _snapshot_tool(effects: Effects, name: str, verb: str, *flags: str) -> list[str]:
    """In the member's image, which may have no shell."""
    image, tool = (
        effects.want.plans[name].processes[etcd.NAME].image,
        snapshot_tool(effects.want.config, effects.want.cluster.versions),
    )
    command = [tool, "snapshot", verb, "/data/restoring.db", *flags]
    return _task(effects, name, "build etcd's data", image, command)


def _shell(effects: Effects, name: str, action: str, script: str, *arguments: str) -> list[str]:
    return _task(
        effects,
        name,
        action,
        etcd_shell_image(effects.want.cluster),
        ["sh", "-ec", script, *arguments],
    )


def _task(effects: Effects, name: str, action: str, image: str, command: list[str]) -> list[str]:
    binds = [f"{effects.want.cluster.paths.etcd}:/data"]
    return effects.on(name).run(action, image, command, BUILD_SECONDS, Binds=binds)
