"""Filter rules, whichever program wrote them, and the way of a packet through them.

Only a part of what rules can ask is understood. A packet counts as dropped only if it is dropped
whichever way the other questions turn out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Literal, NamedTuple

Hook = Literal["input", "forward"]
Verdict = Literal["accept", "drop", "return", "jump", "goto"]
Packet = Mapping[str, IPv4Address | IPv6Address | int | str]
"""By the names that nftables has for its fields."""

_PROTOCOLS = {"6": "tcp", "17": "udp", "112": "vrrp", "0": "*", "all": "*"}


class Condition(NamedTuple):
    field: str = "unknown"
    values: tuple[str, ...] = ()
    """Any of: networks, ranges as FIRST-LAST, and names, which may end in an asterisk."""
    negated: bool = False

    def holds(self, packet: Packet) -> bool | None:
        if self.field not in packet:
            return None
        try:
            return any(_fits(packet[self.field], value) for value in self.values) != self.negated
        except ValueError:
            return None


class Rule(NamedTuple):
    conditions: Sequence[Condition]
    verdict: Verdict
    target: str = ""


@dataclass(frozen=True)
class Filter:
    """A chain that the kernel calls, and the table that it is in."""

    program: Literal["iptables", "ip6tables", "nft", "ufw", "firewalld"]
    """The one with which it is changed."""
    table: str
    chain: str
    hook: Hook
    families: tuple[str, ...]
    drops_by_default: bool
    chains: Mapping[str, Sequence[Rule]]

    def drops(self, packet: Packet) -> bool:
        @cache
        def ends(chain: str) -> frozenset[Verdict]:
            found: set[Verdict] = set()
            for rule in self.chains.get(chain, ()):
                answers = {condition.holds(packet) for condition in rule.conditions}
                if False in answers:
                    continue
                results = set(ends(rule.target)) if rule.target else {rule.verdict}
                goes_on = rule.verdict == "jump" and "return" in results
                found |= results - {"return"} if goes_on else results
                if not goes_on and None not in answers:
                    return frozenset(found)
            return frozenset({*found, "return"})

        dropping = {"drop", "return"} if self.drops_by_default else {"drop"}
        return packet["nfproto"] in self.families and ends(self.chain) <= dropping


def _fits(actual: IPv4Address | IPv6Address | int | str, value: str) -> bool:
    if isinstance(actual, str):
        return fnmatchcase(actual, _PROTOCOLS.get(value, value))
    first, _, last = value.partition("-")
    if isinstance(actual, int):
        return int(first) <= actual <= int(last or first)
    least, most = ip_network(first, strict=False), ip_network(last or first, strict=False)
    return least.version == actual.version and int(least[0]) <= int(actual) <= int(most[-1])
