"""What a check of the data path finds, and which host a broken link is blamed on."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

ANCHORS = 3
"""The hosts that all others try to reach. With three, one that is broken stands out."""

POD, SERVICE, DNS, DNS_SERVER = "pod", "service", "dns", "dns-server"

Link = tuple[str, str]
"""From one host's pod to another's."""


@dataclass(frozen=True)
class Finding:
    name: str
    host: str | None
    passed: bool
    detail: str
    skipped: bool = False
    """This cluster has nothing to try it on, which is no failure."""


def judged(name: str, host: str | None, fault: str | None, success: str) -> Finding:
    return Finding(name, host, fault is None, fault or success)


def skipped(name: str, host: str | None, reason: str) -> Finding:
    return Finding(name, host, True, reason, skipped=True)


def links_between(hosts: Sequence[str], anchors: Collection[str]) -> list[Link]:
    """From each host to the anchors and to the next in a ring: a few for each, never all pairs."""
    ring = zip(hosts, [*hosts[1:], *hosts[:1]], strict=True)
    links = {*ring, *((host, anchor) for host in hosts for anchor in anchors)}
    return sorted((source, target) for source, target in links if source != target)


def culprits(tried: Collection[Link], broken: Collection[Link]) -> set[str]:
    """The hosts that best explain the broken links. Where nothing tells two apart, both."""
    totals = Counter(host for link in tried for host in link)
    found: set[str] = set()
    while unexplained := Counter(h for link in broken if found.isdisjoint(link) for h in link):
        shares = {host: count / totals[host] for host, count in unexplained.items()}
        worst = max(shares.values())
        found |= {host for host, share in shares.items() if share == worst}
    return found
