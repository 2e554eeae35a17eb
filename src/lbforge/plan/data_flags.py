"""The flags that say where a cluster's data lies or who signed it, and how each may change."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from lbforge.config.etcd_flags import environment_flags
from lbforge.config.flags.rule import Live
from lbforge.config.flags.table import FLAGS
from lbforge.config.sections.services import PROGRAMS
from lbforge.config.sections.services.service import plain_path
from lbforge.plan.container import ENVIRONMENT_LABEL
from lbforge.plan.diff import Container
from lbforge.services import etcd, kubelet
from lbforge.services.process import FILES, Process

DataFlags = dict[str, list[str]]
"""One process's values by flag, with paths as the host has them. lbforge's own are left out."""
Rule = Callable[[list[str], list[str]], bool]
"""Whether a flag may go from these values to those."""

ISSUER, AUDIENCES, WAL = "service-account-issuer", "api-audiences", "wal-dir"
SERVERS = "etcd-servers"
UNMOUNTED = " (not mounted)"
_OWN = "lbforge's own"


def _fixed(old: list[str], new: list[str]) -> bool:
    return old == new


def _growing(old: list[str], new: list[str]) -> bool:
    return {*(old or [_OWN])} <= {*(new or [_OWN])}


def _accepted_first(old: list[str], new: list[str]) -> bool:
    """The first signs, and every server has to accept it before any does."""
    return _growing(old, new) and new[0] in old


def _users_own(old: list[str], new: list[str]) -> bool:
    """A user's file has none of the keys that lbforge's has written with."""
    return bool(old) or not new


_ALLOWS: Mapping[Live, Rule] = {
    Live.NEVER: _fixed,
    Live.SAME_ETCD: _fixed,  # The cluster's own members are left out before it is asked.
    Live.IN_A_RESTORE: _fixed,
    Live.GROWS: _growing,
    Live.ACCEPTED_FIRST: _accepted_first,
    Live.NOT_ADDED: _users_own,
}
_RULES = {
    program: rules
    for name, program in PROGRAMS.items()
    if (rules := {flag: _ALLOWS[row.live] for flag, row in FLAGS[name].items() if row.live})
}
PROCESSES = tuple(_RULES)
_DEFAULTS = {"etcd-prefix": ["/registry"], "cgroup-root": ["/"]}
_PATHS = ("-dir", "-file", "-config")


@dataclass(frozen=True)
class Launch:
    """How a process is started, by its plan or in its container."""

    name: str
    command: Collection[str]
    environment: tuple[str, ...]
    binds: Collection[str]

    @classmethod
    def planned(cls, process: Process) -> "Launch":
        return cls(process.name, process.command, process.environment, process.binds)

    @classmethod
    def found(cls, name: str, container: Container) -> "Launch":
        config = container["Config"]
        given = config["Labels"].get(ENVIRONMENT_LABEL, "").split(",")
        environment = tuple(entry for entry in config["Env"] if entry.partition("=")[0] in given)
        return cls(name, config["Cmd"] or (), environment, container["HostConfig"]["Binds"] or ())

    def flags(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name, _, value in (word.partition("=") for word in self.command):
            found[name.removeprefix("--")].append(value)
        if self.name == etcd.NAME:
            for name, value in environment_flags(self.environment).items():
                found[name].append(value)
        return {name: [v for v in values if v] for name, values in found.items()}

    def mounts(self) -> dict[PurePosixPath, PurePosixPath]:
        """The host's paths by the container's, without the process's own files."""
        pairs = (map(plain_path, bind.split(":")[:2]) for bind in self.binds)
        return {target: source for source, target in pairs if target != plain_path(FILES)}

    def data_flags(self) -> DataFlags:
        flags = self.flags()
        flags[AUDIENCES] = _listed(flags.get(AUDIENCES, ())) or flags.get(ISSUER, [])
        found = {}
        for flag in _RULES[self.name]:
            values = flags.get(flag, [])
            if flag.endswith(_PATHS):
                values = [place for value in values for place in self._places(plain_path(value))]
            elif flag.startswith(SERVERS):
                values = sorted(_listed(values))
            elif flag == "etcd-prefix":
                values = [str(plain_path(value)) for value in values]
            if {*values} - {_OWN} and values != _DEFAULTS.get(flag):
                found[flag] = values
        return found

    def _places(self, path: PurePosixPath) -> Iterator[str]:
        """Where it leads on the host, and what is mounted inside it."""
        mounts, own = self.mounts(), path.is_relative_to(FILES)
        above = [
            t for t in mounts if path.is_relative_to(t) and (t.is_relative_to(FILES) or not own)
        ]
        if above:
            nearest = max(above, key=lambda target: len(target.parts))
            yield str(mounts[nearest] / path.relative_to(nearest))
        else:
            yield (
                _OWN if own else str(path) if self.name == kubelet.NAME else f"{path}{UNMOUNTED}"
            )
        for target in sorted(mounts.keys() - {path}):
            if target.is_relative_to(path):
                yield f"{mounts[target]} mounted at {target}"


def unsafe_changes(
    process: str, before: Collection[DataFlags], after: DataFlags, *, rolling: bool
) -> dict[str, str]:
    """By flag, in words. `before` has each host's, which differ after an interrupted rollout."""
    found = {}
    for flag, rule in _RULES[process].items():
        allows = _growing if rule is _accepted_first and not rolling else rule
        old, new = [each.get(flag, []) for each in before], after.get(flag, [])
        if new not in old and (barred := [values for values in old if not allows(values, new)]):
            found[flag] = f"would go from {_shown(barred[0])} to {_shown(new)}"
    return found


def wal_directory(member: Container) -> str | None:
    """In the container, if it is not the usual one."""
    return next(
        (str(plain_path(v)) for v in Launch.found(etcd.NAME, member).flags().get(WAL, ())), None
    )


def has_unmounted_wal(member: Launch) -> bool:
    paths = map(plain_path, member.flags().get(WAL, ()))
    return any(not any(map(path.is_relative_to, member.mounts())) for path in paths)


def _listed(values: Iterable[str]) -> list[str]:
    return [item for value in values for item in value.split(",")]


def _shown(values: list[str]) -> str:
    return ", ".join(values) or "the default"
