"""nftables scripts, in the forms that a host's own, older nft can list.

nft 1.0.6 crashes on a set that nft 1.1 declared with `type`, and on an anonymous map. So sets and
maps have a name and a `typeof`.
"""

from collections.abc import Iterable, Sequence

VRRP = "ip protocol 112"
ROUTER_ID = "@th,8,8"


def table(name: str, parts: Iterable[str]) -> str:
    """Replaces the table, if there is one, in one transaction."""
    spelled = f"table inet {name}"
    return f"{spelled}\ndelete {spelled}\n{spelled} {{\n{''.join(parts)}}}\n"


def named_set(name: str, typeof: str, elements: Sequence[str], kind: str = "set") -> str:
    listed = f" elements = {{ {', '.join(elements)} }};" if elements else ""
    return f"    {kind} {name} {{ typeof {typeof};{listed} }}\n"


def chain(hook: str, kind: str, priority: int, rules: Sequence[str]) -> str:
    lines = [f"type {kind} hook {hook} priority {priority};", *rules]
    return f"    chain {hook} {{\n" + "".join(f"        {line}\n" for line in lines) + "    }\n"
