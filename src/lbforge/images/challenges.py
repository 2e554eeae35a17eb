"""Reading `WWW-Authenticate`, whose commas part both challenges and their parameters (RFC 9110)."""

import re

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ITEM = re.compile(rf"(?:{_QUOTED}|[^,])+")
_SCHEME = re.compile(r"([\w-]+)(?:\s+(?![\s=])|$)")
_PARAMETER = re.compile(rf"([\w-]+)\s*=\s*({_QUOTED}|[^\s=]\S*)")


def challenges_in(header: str) -> dict[str, dict[str, str]]:
    """The parameters of each scheme's first challenge, with the names in lower case."""
    found: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for item in map(str.strip, _ITEM.findall(header)):
        if scheme := _SCHEME.match(item):
            found.setdefault(scheme[1].lower(), parameters := {})
        for name, value in _PARAMETER.findall(item):
            is_quoted = value.startswith('"')
            parameters[name.lower()] = re.sub(r"\\(.)", r"\1", value[1:-1]) if is_quoted else value
    return found
