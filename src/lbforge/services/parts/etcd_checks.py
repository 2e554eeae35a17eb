"""etcd's own checks for corruption, as each release spells them."""

from lbforge.config.model import Etcd

# It reads the whole database. The check of each compaction costs nothing, and is the quicker one.
FULL_CHECK_INTERVAL = "1h"
# Before this release, a restart during a compaction raised a false alarm.
_SOUND_COMPACTION_HASHES = (3, 5, 10)
_GATES = {
    "InitialCorruptCheck": "initial-corrupt-check",
    "CompactHashCheck": "compact-hash-check-enabled",
}


def with_checks(service: Etcd, version: str) -> Etcd:
    """The user's settings win in any spelling: etcd does not start with two for one thing."""
    release = tuple(map(int, version.split(".")))
    theirs = {*service.flags, *service.variable_flags}
    taken = {flag.removeprefix("experimental-") for flag in theirs}
    flags = {"corrupt-check-time": FULL_CHECK_INTERVAL, "watch-progress-notify-interval": "5s"}
    if release < (3, 6):
        flags["initial-corrupt-check"] = "true"
        if release >= _SOUND_COMPACTION_HASHES:
            flags["compact-hash-check-enabled"] = "true"
    prefix = "experimental-" if release < (3, 6) else ""
    ours = {f"{prefix}{name}": value for name, value in flags.items() if name not in taken}
    service = service.model_copy(update={"extra_args": ours | service.extra_args})
    return service if release < (3, 6) else _with_gates(service, taken)


def _with_gates(service: Etcd, taken: set[str]) -> Etcd:
    """Beside the user's own gates, which would otherwise turn the checks off unnoticed."""
    flag = "feature-gates"
    if flag in service.variable_flags:
        return service
    given = service.values_of(flag)
    theirs = [gate.strip() for gate in ",".join(given).split(",") if gate.strip()]
    named = {gate.partition("=")[0] for gate in theirs}
    ours = [
        f"{gate}=true" for gate, old in _GATES.items() if gate not in named and old not in taken
    ]
    return service.with_flag(flag, ",".join([*ours, *theirs]))
