"""`proxy`: the hosts' way out. The workstation's own variables have no say in it."""

import re
from ipaddress import ip_network
from typing import Annotated
from urllib import parse

from pydantic import AfterValidator, BeforeValidator, SecretStr

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.invalid import unless_invalid
from lbforge.config.parse.problems import Problems, quote
from lbforge.config.parse.section import Section
from lbforge.config.sections.registries import LoginName, check_login


def _address(text: str) -> str:
    if "@" in text:
        raise ValueError("give the proxy alone; its login goes in `user` and `password`")
    url = parse.urlsplit(values.url(text if "://" in text else f"http://{text}"))
    if url.scheme != "http" or url.path.strip("/") or url.query or url.fragment:
        raise ValueError("expected http://HOST:PORT, which serves https:// addresses too")
    values.host(url.hostname or "")
    return f"http://{url.netloc.lower()}"


def _exemption(text: str) -> str:
    entry = text.strip().lower()
    try:
        if "/" in entry:
            return str(ip_network(entry, strict=False))
        with_port = None if values.as_ip(entry) else re.fullmatch(r"(.+)(:[0-9]{1,5})", entry)
        name, port = (str(with_port[1]), str(with_port[2])) if with_port else (entry, "")
        if port and int(port[1:]) > 65535:
            raise ValueError(port)
        below = name.startswith((".", "*."))
        host = values.host(name.removeprefix("*").removeprefix(".") if below else name)
    except ValueError:
        expected = "a name, a .domain, an address or a range"
        raise ValueError(f"{quote(text)} is not {expected}") from None
    return "." * below + (f"[{host}]" if port and ":" in host else host) + port


class Proxy(Section):
    url: Annotated[str, AfterValidator(_address)]
    """The proxy for both HTTP and HTTPS, as `http://HOST:PORT`."""
    user: LoginName | None = None
    """Its login."""
    password: SecretStr | None = None
    """Its password. Every host gets it."""
    no_proxy: Annotated[
        tuple[Annotated[str, AfterValidator(_exemption)], ...], BeforeValidator(f.words)
    ] = ()
    """Names, domains, addresses and ranges to reach directly, besides the cluster's own."""

    @property
    def url_with_login(self) -> str:
        if not (self.user and self.password):
            return self.url
        user, password = (
            parse.quote(t, safe="") for t in (self.user, self.password.get_secret_value())
        )
        return self.url.replace("://", f"://{user}:{password}@")


@unless_invalid()
def check_proxy(proxy: Proxy | None, problems: Problems) -> None:
    if proxy:
        check_login(("proxy",), proxy.user, proxy.password, problems)
