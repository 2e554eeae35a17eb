"""`private_registries`."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from lbforge.config.image_names import DOCKER_HUB, ImageName, Location
from lbforge.config.parse import fields as f
from lbforge.config.parse.documents import Key
from lbforge.config.parse.invalid import unless_invalid, valid_items
from lbforge.config.parse.problems import Problems
from lbforge.config.parse.section import Section

KEY = "private_registries"
_PUBLIC = (DOCKER_HUB, "quay.io", "ghcr.io", "gcr.io", "public.ecr.aws", "registry.gitlab.com")


def _login_name(text: str) -> str:
    if re.search(r"[:\x00-\x1f]", text):
        raise ValueError("a login name can hold no ':' and no control character")
    return text


LoginName = Annotated[f.ReferableText, AfterValidator(_login_name)]


class Registry(Section):
    url: Location = Location(DOCKER_HUB)
    """The registry, as `HOST[:PORT][/PATH]`. It is HTTPS unless it starts with `http://`."""
    user: LoginName | None = None
    """The login that hosts and all pods pull with."""
    password: SecretStr | None = None
    """Its password or token. Every host gets it."""
    is_default: bool = False
    """Hosts pull lbforge's images from here, where `lbforge images push` puts them."""
    custom_ca: f.CustomCa | None = None
    """Its certificate authority, inline, besides those that the hosts trust."""
    mirrors: Annotated[tuple[Location, ...], f.OneOrMore] = ()
    """Registries to try first, in order. One that needs a login or a CA has an entry of its own."""

    @property
    def login(self) -> tuple[str, str] | None:
        return (
            (self.user, self.password.get_secret_value()) if self.user and self.password else None
        )


def default_registry(registries: Iterable[Registry]) -> Registry | None:
    return next((registry for registry in registries if registry.is_default), None)


def registry_at(registries: Iterable[Registry], place: Location) -> Registry:
    """The place, with what the file says of its host."""
    listed = next((each for each in registries if each.url.host == place.host), None)
    if listed is None:
        return Registry(url=place)
    url = Location(place.host, place.prefix, place.tls and listed.url.tls)
    return listed.model_copy(update={"url": url})


def sources_of(registries: Iterable[Registry], image: ImageName) -> list[Registry]:
    """Where to look for an image: its registry's mirrors, then that registry."""
    registries = tuple(registries)
    home = registry_at(registries, Location(image.host))
    return [*(registry_at(registries, mirror) for mirror in home.mirrors), home]


def check_registries(registries: Sequence[Registry], problems: Problems) -> None:
    entries = valid_items((KEY,), registries)
    # containerd knows one login for a host, whatever the path.
    problems.require_unique("the host", [((*at, "url"), each.url.host) for at, each in entries])
    for at, registry in entries:
        check_login(at, registry.user, registry.password, problems)
        if (*at, "url") in problems.blanks and registry.model_fields_set - {"is_default"}:
            # A template's variable that was not set.
            problems.blanks.remove((*at, "url"))
            message = f"is blank; name the registry, or write {DOCKER_HUB} to send Docker Hub this"
            problems.error((*at, "url"), f"{message} entry's login")
        with unless_invalid():
            if not registry.url.tls and registry.custom_ca is not None:
                problems.error((*at, "custom_ca"), "has no effect on an http:// registry")
            if registry.is_default and registry.url.host in _PUBLIC and not registry.url.prefix:
                problems.error(
                    (*at, "is_default"),
                    f"hosts would run whatever a stranger puts at {registry.url.host}/lbforge; "
                    "remove this key, or add a path of your own to `url`",
                )


@unless_invalid()
def check_login(at: Key, user: str | None, password: SecretStr | None, problems: Problems) -> None:
    if password is None and user:
        problems.error((*at, "user"), "needs a `password` beside it")
    elif user is None and password:
        problems.error((*at, "password"), "needs a `user` beside it")
