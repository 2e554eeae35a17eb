"""Comparing the members' data, by its hash at one revision."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from lbforge.etcd.client import Hash, Post, data_hash
from lbforge.parallel import attempt_each


@dataclass(frozen=True)
class Comparison:
    hashes: Mapping[str, Hash]
    """By host. All are of the same revision after the same compaction, so they should be equal."""
    silent: frozenset[str]
    """Those that gave no hash at all."""

    @property
    def differs(self) -> bool:
        return len(set(self.hashes.values())) > 1

    def majority(self, voters: int) -> set[str]:
        """Those that agree, if they are more than half of all voters, compared or not."""
        for common, count in Counter(self.hashes.values()).items():
            if 2 * count > voters:
                return {name for name, found in self.hashes.items() if found == common}
        return set()


def compare(members: Mapping[str, Post]) -> Comparison:
    """One request to each member, unless a write or a compaction falls between the answers."""
    latest = _ask(members, 0)
    silent = frozenset(members.keys() - latest.keys())
    answering = {name: members[name] for name in latest}
    hashes = _aligned(answering, latest)
    if len(hashes) < len(answering):
        hashes = _aligned(answering, _ask(answering, 0))
    return Comparison(hashes, silent)


def _aligned(members: Mapping[str, Post], latest: Mapping[str, Hash]) -> dict[str, Hash]:
    """At a revision that all have reached. One that is at another compaction is left out."""
    if not latest:
        return {}
    compactions = Counter(found.compacted for found in latest.values())
    compacted = max(compactions, key=lambda each: (compactions[each], each))
    alike = {name: found for name, found in latest.items() if found.compacted == compacted}
    revision = min(found.revision for found in alike.values())
    ahead = {name: members[name] for name, found in alike.items() if found.revision > revision}
    return {
        name: found
        for name, found in (alike | _ask(ahead, revision)).items()
        if (found.revision, found.compacted) == (revision, compacted)
    }


def _ask(members: Mapping[str, Post], revision: int) -> dict[str, Hash]:
    answers = attempt_each(partial(data_hash, revision=revision), members.values())
    return {n: a for n, a in zip(members, answers, strict=True) if isinstance(a, Hash)}
