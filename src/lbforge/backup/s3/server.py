"""Where an S3 server is, and how to be let in."""

import re
from dataclasses import dataclass, field

from lbforge.errors import LbforgeError


class DeniedError(LbforgeError):
    """The server has understood a request, and will not carry it out."""


@dataclass(frozen=True, kw_only=True)
class Server:
    url: str
    region: str
    access_key: str | None = field(default=None, repr=False)
    """Without it, botocore looks for credentials, and last for the instance's role."""
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    ca: str | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)
    """An http:// URL, which may hold a login."""


def amazon_url(region: str) -> str:
    domain = {"cn": "com.cn", "eusc": "eu"}.get(region.partition("-")[0], "com")
    return f"https://s3.{region}.amazonaws.{domain}"


def amazon_region(url: str) -> str | None:
    """The one in the name of an endpoint of Amazon's, which takes no signature for another."""
    region = r"(?:[a-z]{2}|eusc)(?:-[a-z]+)+-\d+"
    found = re.search(rf"[.-]({region})(\.vpce)?\.amazonaws\.(com|com\.cn|eu)(:\d+)?$", url)
    return found[1] if found else None
