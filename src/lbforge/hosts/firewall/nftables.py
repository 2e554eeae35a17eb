"""One table, from the output of `nft --json list table`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from lbforge.hosts.firewall.rules import Condition, Filter, Rule, Verdict

_FAMILIES = {"ip": ("ipv4",), "ip6": ("ipv6",), "inet": ("ipv4", "ipv6")}
_VERDICTS: dict[str, Verdict] = {
    "accept": "accept",
    "queue": "accept",  # A program decides.
    "drop": "drop",
    "reject": "drop",
    "return": "return",
    "jump": "jump",
    "goto": "goto",
}
_SYNONYMS = {"iif": "iifname", "oif": "oifname", "protocol": "l4proto", "nexthdr": "l4proto"}
_HEADERS = {"ip": ("nfproto", "ipv4"), "ip6": ("nfproto", "ipv6")}
_BYSTANDERS = ("counter", "log", "mangle")
MOST_ELEMENTS = 1000
"""A larger set is a blocklist, through which each packet would take seconds."""
Sets = Mapping[str, list[Any]]


def parse_nftables(listing: str) -> Iterator[Filter]:
    objects = [next(iter(each.items())) for each in json.loads(listing)["nftables"]]
    sets = {f"@{o['name']}": o.get("elem", []) for kind, o in objects if kind in ("set", "map")}
    declared = [o for kind, o in objects if kind == "chain"]
    chains: dict[str, list[Rule]] = {chain["name"]: [] for chain in declared}
    for rule in (o for kind, o in objects if kind == "rule"):
        chains[rule["chain"]] += _rules(rule["expr"], sets)
    for chain in declared:
        family, table, name = chain["family"], chain["table"], chain["name"]
        is_of_iptables = family != "inet" and table == "filter" and name in ("INPUT", "FORWARD")
        if chain.get("hook") in ("input", "forward") and family in _FAMILIES and not is_of_iptables:
            yield Filter(
                "firewalld" if table == "firewalld" else "nft",
                f"{family} {table}",
                name,
                chain["hook"],
                _FAMILIES[family],
                chain.get("policy") == "drop",
                chains,
            )


def _rules(statements: list[Any], sets: Sets) -> Iterator[Rule]:
    """One for each entry of a verdict map, and none for a rule that decides nothing."""
    conditions: list[Condition] = []
    for statement in statements:
        kind, body = next(iter(statement.items())) if isinstance(statement, dict) else ("", {})
        if kind == "match" and body["op"] in ("==", "!=", "in"):
            conditions += _conditions(body["left"], body["right"], sets, body["op"] == "!=")
        elif kind == "vmap":
            for key, verdict in _elements(body["data"], sets):
                for rule in _rules([verdict], sets):
                    asked = _conditions(body["key"], key, sets)
                    yield rule._replace(conditions=[*conditions, *asked])
        elif kind in _VERDICTS:
            yield Rule(conditions, _VERDICTS[kind], (body or {}).get("target", ""))
        elif kind not in _BYSTANDERS:
            conditions.append(Condition())


def _conditions(left: Any, right: Any, sets: Sets, negated: bool = False) -> Iterator[Condition]:
    match left:
        case {"payload": {"protocol": "ether" | "vlan"}} | {"meta": {"key": "protocol"}}:
            field = "unknown"  # Of the link layer, though they look like a transport's.
        case {"payload": {"protocol": header, "field": field}}:
            if header != "th":
                implied, value = _HEADERS.get(header, ("l4proto", header))
                yield Condition(implied, (value,))
        case {"meta": {"key": field}} | {"ct": {"key": "state" | "status" as field}}:
            pass
        case _:
            field = "unknown"
    values = [_text(element) for element in _elements(right, sets)[: MOST_ELEMENTS + 1]]
    if None in values or len(values) > MOST_ELEMENTS:
        yield Condition()
    else:
        yield Condition(_SYNONYMS.get(field, field), tuple(map(str, values)), negated)


def _elements(right: Any, sets: Sets) -> list[Any]:
    match right:
        case {"set": list() as elements} | (list() as elements):
            return elements
        case str() if right in sets:
            return sets[right]
    return [right]


def _text(element: Any) -> str | None:
    match element:
        case str() | int():
            return str(element)
        case {"prefix": {"addr": address, "len": length}}:
            return f"{address}/{length}"
        case {"range": [first, last]}:
            return f"{first}-{last}"
        case {"elem": {"val": value}}:
            return _text(value)
    return None
