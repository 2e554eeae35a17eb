"""Images' and registries' names, as Docker and containerd read them."""

import re
from dataclasses import dataclass
from typing import Self

from lbforge.config.parse.fields import Value
from lbforge.config.parse.problems import quote

DOCKER_HUB = "docker.io"
_HUB_API = "registry-1.docker.io"
_HUB_ALIASES = (DOCKER_HUB, "index.docker.io", _HUB_API)

_HOST = r"(?:[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(?::(?P<port>\d{1,5}))?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_PATH = rf"{_PART}(?:/{_PART})*"
_IMAGE = (
    rf"(?P<path>{_PATH})(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?"
)
_LONGEST = 512


@dataclass(frozen=True)
class ImageName:
    host: str
    path: str
    tag: str | None = None
    digest: str | None = None

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def wanted(self) -> str:
        """What to ask its registry for."""
        return self.digest or self.tag or "latest"

    def __str__(self) -> str:
        """In full, as containerd lists it."""
        return f"{self.repository}{'@' if self.digest else ':'}{self.wanted}"


@dataclass(frozen=True)
class Location(Value):
    """A registry, or the repositories below one path in it."""

    host: str
    prefix: str = ""
    tls: bool = True

    @classmethod
    def parse(cls, text: str) -> Self:
        if "@" in text:
            raise ValueError("give the registry alone; its login goes in `user` and `password`")
        scheme, _, rest = text.strip().rpartition("://")
        first, _, path = rest.partition("/")
        # The API's own root, as `docker login` and hosts.toml write it.
        prefix = re.sub(r"^v[12](/|$)", "", path.strip("/"))
        if not (
            len(text) <= _LONGEST
            and scheme in ("", "http", "https")
            and (host := _host(first))
            and re.fullmatch(f"({_PATH})?", prefix)
        ):
            raise ValueError(
                f"{quote(text)} is not a registry such as registry.example.com:5000/team"
            )
        if not _is_host(first):
            raise ValueError(
                f"Docker takes {quote(first)} for a user of Docker Hub; add its domain or its port"
            )
        return cls(host, prefix, tls=scheme != "http")

    @property
    def api_host(self) -> str:
        return _HUB_API if self.host == DOCKER_HUB else self.host

    @property
    def origin(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.api_host}"

    def holding(self, image: ImageName) -> ImageName:
        """The name of a copy of the image here. Its own registry's name is dropped."""
        path = f"{self.prefix}/{image.path}".lstrip("/")
        return ImageName(self.host, path, image.tag, image.digest)

    def __str__(self) -> str:
        return f"{'' if self.tls else 'http://'}{self.host}/{self.prefix}".rstrip("/")


def image_name(text: str) -> ImageName:
    first, slash, rest = text.partition("/")
    if not (slash and _is_host(first)):
        first, rest = DOCKER_HUB, text
    found = len(text) <= _LONGEST and re.fullmatch(_IMAGE, rest, re.ASCII)
    if not (found and (host := _host(first))):
        raise ValueError(f"{quote(text)} is not an image such as registry.example.com/name:tag")
    official = host == DOCKER_HUB and "/" not in found["path"]
    return ImageName(host, "library/" * official + found["path"], found["tag"], found["digest"])


def _is_host(first: str) -> bool:
    return first == "localhost" or "." in first or ":" in first


def _host(text: str) -> str | None:
    found = re.fullmatch(_HOST, text, re.ASCII)
    if not found or not 0 < int(found["port"] or 1) < 65536:
        return None
    return DOCKER_HUB if text.lower() in _HUB_ALIASES else text.lower()
