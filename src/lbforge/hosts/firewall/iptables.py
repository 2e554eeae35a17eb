"""The filter table, from the output of iptables-save."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import Literal

from lbforge.hosts.firewall.rules import Condition, Filter, Hook, Rule, Verdict

_FIELDS = {
    "-s": "saddr",
    "-d": "daddr",
    "-p": "l4proto",
    "-i": "iifname",
    "-o": "oifname",
    "--src-range": "saddr",
    "--dst-range": "daddr",
    **dict.fromkeys(("--sport", "--sports"), "sport"),
    **dict.fromkeys(("--dport", "--dports"), "dport"),
    **dict.fromkeys(("--state", "--ctstate"), "state"),
}
_PLAIN_MODULES = ("tcp", "udp", "multiport", "iprange", "state", "conntrack", "comment")
_VERDICTS: dict[str, Verdict] = {
    "ACCEPT": "accept",
    "NFQUEUE": "accept",  # A program decides.
    "DROP": "drop",
    "REJECT": "drop",
    "RETURN": "return",
}
_HOOKS: dict[str, Hook] = {"INPUT": "input", "FORWARD": "forward"}


def parse_iptables(
    program: Literal["iptables", "ip6tables"], saved: Sequence[str]
) -> Iterator[Filter]:
    policies = dict(line[1:].split()[:2] for line in saved if line.startswith(":"))
    chains: dict[str, list[Rule]] = {name: [] for name in policies}
    for line in (line for line in saved if line.startswith("-A ")):
        _, chain, *words = re.findall(r'"(?:\\.|[^"\\])*"|\S+', line)
        chains[chain] += _rule(words, policies)
    # The agent's own chain accepts pod traffic before a closing DROP, and before the policy.
    forward = chains.get("FORWARD", ())
    chains["FORWARD"] = [*takewhile(lambda r: r.conditions or r.verdict != "drop", forward)]
    owner: Literal["ufw", "firewalld"] | None = None
    if "INPUT_ZONES" in chains:
        owner = "firewalld"
    elif any(rule.target.endswith("-user-input") for rules in chains.values() for rule in rules):
        owner = "ufw"
    for name, hook in _HOOKS.items():
        drops = hook == "input" and policies.get(name) == "DROP"
        family = "ipv4" if program == "iptables" else "ipv6"
        yield Filter(owner or program, "filter", name, hook, (family,), drops, chains)


def _rule(words: list[str], chains: Collection[str]) -> Iterator[Rule]:
    """Nothing for a rule that decides nothing, such as one that logs."""
    conditions, negated, rest = list[Condition](), False, iter(words)
    for word in rest:
        if word in ("-j", "-g"):
            if (target := next(rest)) in chains:
                yield Rule(conditions, "jump" if word == "-j" else "goto", target)
            elif target in _VERDICTS:
                yield Rule(conditions, _VERDICTS[target])
            return
        if word in _FIELDS:
            conditions.append(Condition(_FIELDS[word], _values(_FIELDS[word], next(rest)), negated))
        elif word == "--comment":
            next(rest)
        elif word != "!" and not (word == "-m" and next(rest) in _PLAIN_MODULES):
            conditions.append(Condition())
        negated = word == "!"


def _values(field: str, text: str) -> tuple[str, ...]:
    if field.endswith("ifname"):
        return (re.sub(r"\+$", "*", text),)
    return tuple((text.replace(":", "-") if field.endswith("port") else text.lower()).split(","))
