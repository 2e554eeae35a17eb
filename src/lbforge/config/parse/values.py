"""The kinds of single value in a cluster file. Each function returns the normal form or raises.

Messages quote a value only where it cannot be a secret.
"""

import base64
import re
import ssl
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from lbforge.config import releases
from lbforge.config.parse.problems import quote

_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_LABEL_PART = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_PLACEHOLDER = re.compile(r"\$\{[A-Za-z_]\w*(:?[-?=][^}]*)?\}|\{\{ *[\w.][^{}]*\}\}", re.ASCII)
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_LABEL_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"


def matching(pattern: str, text: str, expected: str) -> re.Match[str]:
    match = re.fullmatch(pattern, text.strip(), re.ASCII)
    if not match:
        raise ValueError(f"{quote(text)} is not {expected}")
    return match


def is_off(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in ("", "0", "false", "no", "off")


@cache  # Several checks read each node's addresses.
def as_ip(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None


def is_dns_name(text: str) -> bool:
    return len(text) <= 253 and bool(_DNS_NAME.fullmatch(text))


def dns_name(text: str) -> str:
    name = text.strip().lower().removesuffix(".")
    if not is_dns_name(name):
        raise ValueError(f"{quote(text)} is not a DNS name: use letters, digits, '-' and '.'")
    return name


def namespace(text: str) -> str:
    return matching(_DNS_LABEL, text, "a namespace: use lower-case letters, digits, '-'")[0]


def namespaced_name(text: str) -> str:
    return matching(f"{_DNS_LABEL}/{_DNS_NAME.pattern}", text, "of the form namespace/name")[0]


def host(text: str) -> str:
    name = text.strip().lower()
    if (ip := as_ip(name.removeprefix("[").removesuffix("]"))) and "%" not in name:
        return str(ip)
    if re.fullmatch(r"[\d.]+", name):
        raise ValueError(f"{quote(text)} is not an IP address")
    if "@" in name:
        raise ValueError("give the host alone; the login name goes in `user`")
    if re.fullmatch(r"[^:]+:\d+", name):
        raise ValueError(f"{quote(text)} has a port; give the host alone")
    name = name.removesuffix(".")
    if not is_dns_name(name.replace("_", "-")):
        raise ValueError(f"{quote(text)} is not a host name or an IP address")
    return name


def san(text: str) -> str:
    name = text.strip()
    return f"*.{dns_name(name[2:])}" if name.startswith("*.") else host(name)


def user(text: str) -> str:
    return matching(r"[^\s:\x00-\x1f-][^:\x00-\x1f]*", text, "a login name")[0]


def cluster_name(text: str) -> str:
    return matching(_LABEL_PART.pattern, text, f"a cluster name: use {_LABEL_RULE}")[0]


def image(text: str) -> str:
    return matching(r"\w[\w.:/@\[\]-]*", text, "an image such as debian:trixie-slim")[0]


def host_key(text: str) -> str:
    kind, blob, *_ = [*text.split(), "", ""]
    try:
        decoded = base64.b64decode(blob, validate=True)
    except ValueError:
        decoded = b""
    # The key data starts with its own type, after the length of that.
    if not decoded.startswith(len(kind).to_bytes(4) + kind.encode()):
        raise ValueError("expected 'TYPE BASE64', as in the host's /etc/ssh/ssh_host_*_key.pub")
    return f"{kind} {blob}"


def ipv4_address(text: str) -> IPv4Address:
    if not isinstance(ip := as_ip(text.strip()), IPv4Address):
        raise ValueError(f"{quote(text)} is not an IPv4 address")
    return ip


def nameserver(text: str) -> str:
    server = text.strip()
    if as_ip(server) and "%" not in server:
        return server
    match = re.fullmatch(r"(?:([\d.]+)|\[([\da-fA-F:]+)\]):(\d{1,5})", server, re.ASCII)
    if not (match and as_ip(match[1] or match[2]) and 0 < int(match[3]) < 65536):
        raise ValueError(f"{quote(text)} is not an IP address or IP:PORT")
    return server


def is_port(text: str) -> bool:
    return bool(re.fullmatch(r"[1-9][0-9]{0,4}", text)) and int(text) < 65536


def port_range(text: str) -> str:
    match = matching(r"(\d{1,5}) *- *(\d{1,5})", text, "a port range such as 30000-32767")
    low, high = int(match[1]), int(match[2])
    if not 0 < low <= high < 65536:
        raise ValueError(f"{quote(text)} must run upwards, between 1 and 65535")
    return f"{low}-{high}"


def flag_ports(text: str) -> range:
    """As Kubernetes reads FIRST-LAST, FIRST+MORE or one port. Empty for any other text."""
    if not (found := re.fullmatch(r"(\d{1,9})(?:([-+])(\d{1,9}))?", text.strip(), re.ASCII)):
        return range(0)
    first, second = int(found[1]), int(found[3] or found[1])
    last = first + second if found[2] == "+" else second
    return range(first, last + 1) if last < 65536 else range(0)


def kubernetes_version(text: str) -> str:
    expected = f"a version such as {releases.DEFAULT_KUBERNETES}"
    match = matching(r"[vV]?(\d+)\.(\d{1,4})(?:\.(\d{1,4}))?(?:-rancher[\d.-]+)?", text, expected)
    if match[1] != "1" or int(match[2]) not in releases.RELEASES:
        raise ValueError(f"{quote(text)} is not supported; lbforge runs {releases.SUPPORTED}")
    return "v" + dotted(match)


def companion_version(product: str, text: str) -> str:
    example = getattr(releases.versions_for(None, "upstream"), product)
    pattern = r"[vV]?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?"
    version = dotted(matching(pattern, text, f"a version such as {example}"))
    if product == "etcd":
        fits = releases.line(version) in releases.ETCD_MINORS
        known = ", ".join(releases.ETCD_MINORS)
    else:
        oldest, major = releases.OLDEST[product], releases.numbers(example)[0]
        fits = releases.numbers(oldest) <= releases.numbers(version) < (major + 1,)
        known = f"{oldest} to {major}.x"
    if not fits:
        raise ValueError(f"{quote(text)} is not supported; lbforge runs {product} {known}")
    return version


def etcd_version(text: str) -> str:
    return companion_version("etcd", text)


def dotted(match: re.Match[str]) -> str:
    return ".".join(str(int(number)) for number in match.groups() if number)


def label_key(text: str) -> str:
    prefix, slash, name = text.strip().rpartition("/")
    if not _LABEL_PART.fullmatch(name) or (slash and not is_dns_name(prefix)):
        raise ValueError(f"{quote(text)} is not a valid key: [dns.prefix/] and {_LABEL_RULE}")
    return text.strip()


def label_value(text: str) -> str:
    return matching(f"(?:{_LABEL_PART.pattern})?", text, f"a valid value: use {_LABEL_RULE}")[0]


def require_filled_in(text: str) -> None:
    if _PLACEHOLDER.fullmatch(text):
        raise ValueError("looks like a template's variable, and lbforge expands none; fill it in")


def argument(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which a program cannot be given")
    return text


def host_path(text: str) -> str:
    expected = "an absolute path without ':' or '..'"
    path = PurePosixPath("/", matching(r"/+([^:\x00-\x1f]*)", text, expected)[1])
    if ".." in path.parts:
        raise ValueError(f"{quote(text)} is not {expected}")
    return str(path)


def docker_socket(text: str) -> str:
    return host_path(text.strip().removeprefix("unix://"))


def url(text: str) -> str:
    try:
        parts = urlsplit(text.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s\x00-\x1f]", text.strip()):
        raise ValueError("expected an http:// or https:// URL")
    return text.strip()


def local_path(value: object, directory: Path) -> Path:
    """A path on the workstation. A relative one starts at `directory`."""
    text = str(value).strip()
    if not isinstance(value, str | Path) or re.search(r"[\x00-\x1f]|PRIVATE KEY", text):
        raise ValueError("expected the path of a file, on one line")
    if re.match(r"\$\{?[A-Z_]+\}?/", text):
        raise ValueError("lbforge expands no variables; start the path with ~, / or its own name")
    try:
        return Path(directory, Path(text).expanduser()).absolute()
    except RuntimeError:
        raise ValueError(f"no home directory is known for {quote(text)}") from None


def go_duration(text: str) -> str:
    if not re.fullmatch(r"(\d{1,9}(\.\d+)?(ns|us|ms|s|m|h))+|0", text, re.ASCII):
        raise ValueError(f"{quote(text)} is not a time with its unit, such as 5s or 2m")
    return text


def seconds(duration: str) -> float:
    """Of a duration as Go writes it, such as 1h30m, else 0."""
    piece = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ns|us|ms|s|m|h)"
    if not re.fullmatch(f"(?:{piece})+", duration):
        return 0
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(piece, duration))


def authorities(text: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, TypeError, ValueError):
        raise ValueError("expected certificates in PEM, from -----BEGIN CERTIFICATE-----") from None
    return text
