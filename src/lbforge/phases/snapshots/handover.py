"""Taking snapshots, and the data that restores set aside, off a host that no longer runs etcd.

They hold the cluster's keys. Each goes only once an etcd host that stays has it too.
"""

import posixpath
import secrets
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from lbforge.backup.layout import PARTIAL, RESERVE_BYTES
from lbforge.backup.names import is_recurring_name
from lbforge.engine.effects import Effects
from lbforge.engine.etcd.restore_marker import ASIDE_PREFIX
from lbforge.engine.etcd.snapshot_inputs import series_of
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import containers, files, tasks
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.phases.snapshots.places import Copy, on_host
from lbforge.services import backup

# `snapshot-save` asks all hosts at once. Copies that are further apart are from different runs.
SAME_RUN_SECONDS = 120
WRITE_SECONDS = 600

_LIST_ASIDE = 'cd /mnt; for found in "$1"*; do [ ! -d "$found" ] || du -sb "$found"; done'
_MAKE_ROOM = """
rm -rf "$1"
if [ "$(df -B1 --output=avail . | tail -n 1)" -lt "$2" ]; then echo "the disk is full"; exit 1; fi
chmod 700 .
mkdir -m 700 "$1"
"""
_ADOPT = 'sync -f .; mv -nT "$1/$2" "./$3"; rmdir "$1"; sync -f .'
_REMOVE_IF_EMPTY = 'rmdir "$1" 2>/dev/null || :'
_CLEAR_OLD_DATA = 'rm -rf -- "$@" restoring* set-aside-in* corrupt-*; sync -f .'
_DELETE = 'rm -rf -- "$@"; sync -f .'


@dataclass(frozen=True)
class Keepsake:
    """A file or a directory of which no host that stays has a copy."""

    directory: str
    name: str
    size: int
    new_name: str


def hand_over(effects: Effects, name: str) -> None:
    """Nothing on the host may be taking snapshots any more."""
    host = effects.observer.host(name)
    if effects.want.state.has_external_etcd or not host.facts.may_hold_snapshots:
        return
    heirs = [
        effects.observer.host(m.name)
        for m in effects.want.cluster.etcd_members
        if m.name in effects.seen.hosts
    ]
    needs = {each.name: (effects.want.cluster.images["agent"],) for each in (host, *heirs)}
    effects.deliver(needs)
    _hand_over_old_data(effects, host, heirs)
    _hand_over_snapshots(effects, host, heirs)
    # Last, as it is by this directory that a later run knows to look.
    parent, last = posixpath.split(effects.want.cluster.paths.snapshots)
    _shell(effects, host, "remove the snapshots' directory", parent, _REMOVE_IF_EMPTY, last)


def only_copies(
    own: Sequence[Copy], elsewhere: Sequence[Copy], directory: str, is_whole: Callable[[Copy], bool]
) -> list[Keepsake]:
    """Where another file has its name, it takes that of its host as well."""
    taken = {copy.entry.file for copy in elsewhere}
    found = []
    for copy in own:
        file = copy.entry.file
        stem, suffix = posixpath.splitext(file)
        renamed = f"{stem}-from-{copy.place}-{copy.entry.created}{suffix}"
        namesakes = (other for other in elsewhere if other.entry.file in (file, renamed))
        if not any(_stands_for(other, copy) and is_whole(other) for other in namesakes):
            name = renamed if file in taken else file
            found.append(Keepsake(directory, file, copy.entry.size, name))
    return found


def _stands_for(other: Copy, copy: Copy) -> bool:
    if not (other.manifest and copy.manifest):
        return False
    apart = abs(other.manifest.created - copy.manifest.created)
    same_moment = apart <= SAME_RUN_SECONDS or is_recurring_name(copy.entry.name)
    return other.manifest.series == copy.manifest.series and same_moment


def _is_whole(effects: Effects, copy: Copy) -> bool:
    """By its checksums, on its host. One that cannot be checked is not relied on."""
    host, image = effects.observer.host(copy.place), effects.want.cluster.images["agent"]
    command = [*backup.COMMAND, "verify", copy.entry.file]
    binds = [f"{effects.want.cluster.paths.snapshots}:{backup.SNAPSHOTS}:ro"]
    try:
        containers.run_task(host, "check a snapshot", image, command, WRITE_SECONDS, Binds=binds)
    except HostError:
        return False
    return True


def _hand_over_snapshots(effects: Effects, host: Host, heirs: Sequence[Host]) -> None:
    directory, image = effects.want.cluster.paths.snapshots, effects.want.cluster.images["agent"]
    # A drill has the cluster id of the original, whose directory it may have mounted.
    found, series = on_host(effects.observer.session, host, image), series_of(effects.want.state)
    own = [copy for copy in found if copy.manifest and copy.manifest.series == series]
    if foreign := sorted(copy.entry.file for copy in found if copy not in own):
        effects.progress.warn(
            f"these stay in {host.name}:{directory}, as nothing shows that this cluster's hosts "
            f"wrote them; they hold keys, so delete or unmount them: {', '.join(foreign)}"
        )
    if own and (sharer := _sharer(effects, host, heirs)):
        effects.progress.warn(
            f"{host.name} shares {directory} with {sharer}, so the snapshots stay; "
            f"they hold the cluster's keys, so unmount it on {host.name}"
        )
        return
    elsewhere = [c for heir in heirs if own for c in on_host(effects.observer.session, heir, image)]
    for keepsake in only_copies(own, elsewhere, directory, partial(_is_whole, effects)):
        _move(effects, host, heirs, keepsake)
    unfinished = [] if foreign and not own else [PARTIAL]  # Another may be writing it.
    _delete(effects, host, directory, [*unfinished, *(copy.entry.file for copy in own)])


def _hand_over_old_data(effects: Effects, host: Host, heirs: Sequence[Host]) -> None:
    directory, own = effects.want.cluster.paths.etcd, _set_aside_on(effects, host)

    def is_kept(path: str) -> bool:
        return any(files.contains(heir, directory, path) for heir in heirs)

    for name, size in own.items():
        renamed = f"{name}-from-{host.name}"
        if not (is_kept(f"{name}/member") or is_kept(renamed)):
            # A host that joined in that restore may have the directory without the old data.
            new_name = renamed if is_kept(name) else name
            _move(effects, host, heirs, Keepsake(directory, name, size, new_name))
    _shell(effects, host, f"clear {directory}", directory, _CLEAR_OLD_DATA, *own)


def _set_aside_on(effects: Effects, host: Host) -> dict[str, int]:
    """Sizes by name."""
    command = ["sh", "-ec", _LIST_ASIDE, "list", ASIDE_PREFIX]
    image, binds = (
        effects.want.cluster.images["agent"],
        [f"{effects.want.cluster.paths.etcd}:/mnt:ro"],
    )
    lines = tasks.output_of(host, "list the old data", image, command, binds)
    return {name: int(size) for size, name in (s.split("\t", 1) for s in lines)}


def _sharer(effects: Effects, host: Host, heirs: Sequence[Host]) -> str | None:
    """On a network file system, what looks like another host's copy is the only one."""
    directory, token = effects.want.cluster.paths.snapshots, f".probe-{secrets.token_hex(8)}"
    effects.on(host.name).write({token: (b"", 0o600)}, directory)
    try:
        return next((heir.name for heir in heirs if files.contains(heir, directory, token)), None)
    finally:
        _delete(effects, host, directory, [token])


def _move(effects: Effects, host: Host, heirs: Sequence[Host], keepsake: Keepsake) -> None:
    """Whole or not at all, to the first that has room."""
    directory, name, incoming = keepsake.directory, keepsake.name, f".from-{host.name}"
    needed, failures = str(keepsake.size + RESERVE_BYTES), []
    for heir in heirs:
        effects.progress.host(host.name, f"moving {name} to {heir.name}")
        try:
            _shell(effects, heir, f"take {name}", directory, _MAKE_ROOM, incoming, needed)
            tasks.copy_between(
                host,
                directory,
                name,
                effects.on(heir.name).for_one_write(),
                f"{directory}/{incoming}",
            )
            _shell(
                effects, heir, f"keep {name}", directory, _ADOPT, incoming, name, keepsake.new_name
            )
        except LbforgeError as error:
            failures.append(str(error))
            with suppress(HostError):
                _delete(effects, heir, directory, [incoming])
        else:
            place = f"{heir.name}:{directory}/{keepsake.new_name}"
            effects.progress.note(f"only {host.name} had {name}; it is now {place}")
            return
    raise LbforgeError(
        f"{host.name} has the only copy of {directory}/{name}, and no etcd host could take it",
        details=failures,
        hint="make room on an etcd host, or take that copy away yourself; then run `up` again",
    )


def _delete(effects: Effects, host: Host, directory: str, names: Collection[str]) -> None:
    _shell(effects, host, f"clear {directory}", directory, _DELETE, *names)


def _shell(
    effects: Effects, host: Host, action: str, directory: str, script: str, *arguments: str
) -> None:
    command = ["sh", "-ec", f"cd /mnt; {script}", "handover", *arguments]
    image, binds = effects.want.cluster.images["agent"], [f"{directory}:/mnt"]
    effects.on(host.name).run(action, image, command, WRITE_SECONDS, Binds=binds)
