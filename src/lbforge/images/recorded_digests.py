"""Which build of each image is the cluster's, and whose word counts where that is not known yet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

Digests = dict[str, dict[str, str]]
"""By reference, and then by architecture."""

# After the architecture, for a build that only workers may run, because one of them made it.
_FOR_WORKERS = "-workers"


class Standing(IntEnum):
    """The most trusted first. A server is an etcd or control-plane host."""

    SERVER = 0
    NEW_SERVER = 1
    WORKER = 2
    NEW_WORKER = 3
    LEAVING = 4

    @property
    def is_server(self) -> bool:
        return self <= Standing.NEW_SERVER


@dataclass
class RecordedDigests:
    """The state's digests, with those that a command has settled since."""

    digests: Digests = field(default_factory=dict)
    standings: dict[str, Standing] = field(default_factory=dict)
    """As they were before the command changed any host's roles. Empty until first needed."""
    pinned: frozenset[str] = frozenset()
    """The images that the cluster ran before the command."""

    def builds(self, reference: str, arch: str, *, for_server: bool) -> list[str]:
        """The digests that such a host may run under this name, the preferred one first."""
        known = self.digests.get(reference, {})
        keys = [arch] if for_server else [arch, arch + _FOR_WORKERS]
        return [known[key] for key in keys if key in known]

    def is_for_servers(self, reference: str, arch: str, digest: str) -> bool:
        return digest in self.builds(reference, arch, for_server=True)

    def record(self, reference: str, arch: str, digest: str, *, for_servers: bool = True) -> None:
        key = arch if for_servers else arch + _FOR_WORKERS
        self.digests[reference] = self.digests.get(reference, {}) | {key: digest}

    def fill_in(self, older: Mapping[str, Mapping[str, str]]) -> None:
        for reference, known in older.items():
            self.digests[reference] = {**known, **self.digests.get(reference, {})}

    def of(self, references: Iterable[str]) -> Digests:
        return {ref: self.digests[ref] for ref in sorted(references) if ref in self.digests}
