"""What the SSH config demands of a connection. lbforge must not make one that ssh would refuse."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

USER_KNOWN_HOSTS = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
GLOBAL_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")
ALGORITHM_KEYWORDS = (
    "CASignatureAlgorithms",
    "Ciphers",
    "HostKeyAlgorithms",
    "KexAlgorithms",
    "MACs",
    "PubkeyAcceptedAlgorithms",
)

# paramiko offers these, and ssh does only if it is told to.
_OFF_BY_DEFAULT = re.compile(r"cbc|md5|-96|^ssh-(dss|rsa)|^diffie-hellman-.*-sha1$")
_SYNONYMS = {"curve25519-sha256@libssh.org": "curve25519-sha256"}


@dataclass(frozen=True)
class Rules:
    known_hosts: tuple[str, ...] = (*USER_KNOWN_HOSTS, *GLOBAL_KNOWN_HOSTS)
    known_hosts_command: tuple[str, ...] = ()
    """Its words, with their tokens still in them."""
    tokens: Mapping[str, str] = field(default_factory=dict, compare=False)
    revoked_keys: tuple[Path, ...] = ()
    strict_because: str = ""
    """The setting for which ssh would refuse a key that it does not know."""
    checks_address: bool = False
    least_rsa_bits: int = 1024
    algorithms: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The list of each keyword, the best first."""

    def allowed(self, keyword: str, supported: Iterable[str]) -> list[str]:
        """Those of the supported algorithms that ssh would use, in its order."""
        if not (listed := dict(self.algorithms).get(keyword)):
            return [name for name in supported if not _OFF_BY_DEFAULT.search(name)]
        ranks = [_SYNONYMS.get(name, name) for name in listed]
        names = {name: _SYNONYMS.get(name, name) for name in supported}
        return sorted((n for n in names if names[n] in ranks), key=lambda n: ranks.index(names[n]))


def expanded(text: str, tokens: Mapping[str, str]) -> str:
    return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)
