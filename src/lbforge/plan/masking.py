"""Keeping secrets that users put in flags and URLs out of what lbforge prints."""

import re

MASK = "(hidden)"

_SECRET_NAME = re.compile(
    r"(?i)passw|passphrase|secret|credential|(pass|pwd|token|key|auth|authorization|dsn)$"
)
_FILE_NAME = re.compile(r"(?i)(file|path|dir|config|(client|tls)[-_.]key)$")
_PUBLIC_FLAGS = ("initial-cluster-token",)
_KEY_FILE = re.compile(r"/[\w./-]+\.(key|pem|crt|json|ya?ml)")
_SECRET_PARAMETER = re.compile(r"(?i)pass|pwd|secret|credential|token|key|auth|sig|^code$")
_PUBLIC_PARAMETERS = ("ref", "raw", "inline", "version")

# In a setting, all up to the last @ may be a password. In prose, `HOST:PORT/IMAGE@sha256` is none.
_LOGIN = re.compile(r"(?:://|^(?=[^\s:/@]+:(?!//)))(.+)@(?!sha256:)")
_LOGIN_IN_TEXT = re.compile(r'(?<=://)(?:[^/\s:\["]*:(?![0-9]+[/,"\s])[^\s"]*|[^/\s"]+)(?=@)')
_PARAMETER = re.compile(r"""(?<=[?&])([\w.\[\]-]+)=([^&\s"']+)""")
_FLAG_IN_TEXT = re.compile(r"""(?<=--)([\w.-]+)=("(?:[^"\\\n]|\\.)*"|[^\s"']+)""")
_CREDENTIAL_IN_TEXT = re.compile(
    r"""(?i)(?:(?:passw(?:or)?d|passphrase|pwd|secret_?key)=|authorization: *(?:basic|bearer) )"""
    r"""("(?:[^"\\\n]|\\.)+"|[^\s,;&"']+)"""
)
_PAIR = re.compile(r"(?<![\w.-])([\w.-]+)=([^\s,;&]+)")
_AUTHORIZATION = re.compile(r"\b(?:Bearer|Basic) ([^\s,;]+)")


def is_secret_flag(flag: str, value: str) -> bool:
    """A value that starts with a slash is not yet a path: so does one key in 64."""
    is_path = value[:1] == "/" and (_FILE_NAME.search(flag) or _KEY_FILE.fullmatch(value))
    harmless = flag in _PUBLIC_FLAGS or value in ("true", "false") or is_path
    return bool(_SECRET_NAME.search(flag)) and not harmless


def secrets_within(value: str) -> list[str]:
    """The login and the query's values of a URL, and the secret ones of `a=1,b=2`."""
    found = _LOGIN.findall(value) + _AUTHORIZATION.findall(value)
    found += [given for name, given in _PARAMETER.findall(value) if name not in _PUBLIC_PARAMETERS]
    return found + [given for name, given in _PAIR.findall(value) if is_secret_flag(name, given)]


def masked_value(flag: str, value: str) -> str:
    if is_secret_flag(flag, value):
        return MASK
    for pattern in (_LOGIN, _AUTHORIZATION):
        value = pattern.sub(lambda found: _without(found, 1), value)
    value = _PARAMETER.sub(lambda p: p[0] if p[1] in _PUBLIC_PARAMETERS else _without(p, 2), value)
    return _PAIR.sub(lambda p: _without(p, 2) if is_secret_flag(p[1], p[2]) else p[0], value)


def masked_argument(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    return flag + equals + masked_value(flag.removeprefix("--"), value) if equals else argument


def masked_text(text: str) -> str:
    """For messages and logs, which may quote a URL or a command."""
    text = _LOGIN_IN_TEXT.sub(MASK, text)
    text = _CREDENTIAL_IN_TEXT.sub(lambda found: _without(found, 1), text)
    text = _PARAMETER.sub(
        lambda p: _without(p, 2) if _SECRET_PARAMETER.search(p[1]) else p[0], text
    )
    return _FLAG_IN_TEXT.sub(
        lambda f: (
            _without(f, 2) if f[2] != '""' and is_secret_flag(f[1], f[2].strip('"')) else f[0]
        ),
        text,
    )


def _without(match: re.Match[str], group: int) -> str:
    text = match.string
    return text[match.start() : match.start(group)] + MASK + text[match.end(group) : match.end()]
