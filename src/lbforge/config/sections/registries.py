"""`private_registries`."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, SecretStr, TypeAdapter

from lbforge.config.image_names import DOCKER_HUB, ImageName, Location, location
from lbforge.config.parse import fields as f
from lbforge.config.parse.draft import Draft
from lbforge.config.parse.fields import Section
from lbforge.config.sections.backup import CustomCa

KEY = "private_registries"
_PUBLIC = (DOCKER_HUB, "quay.io", "ghcr.io", "gcr.io", "public.ecr.aws", "registry.gitlab.com")


def _login_name(text: str) -> str:
    if re.search(r"[:\x00-\x1f]", text):
        raise ValueError("a login name can hold no ':' and no control character")
    return text


LoginName = Annotated[f.ReferableText, AfterValidator(_login_name)]
_Place = Annotated[str, AfterValidator(lambda text: str(location(text)))]


class Registry(Section):
    url: _Place = DOCKER_HUB
    """The registry, as `HOST[:PORT][/PATH]`. It is HTTPS unless it starts with `http://`."""
    user: LoginName | None = None
    """The login that hosts and all pods pull with."""
    password: SecretStr | None = None
    """Its password or token. Every host gets it."""
    is_default: bool = False
    """Hosts pull lbforge's images from here, where `lbforge images push` puts them."""
    custom_ca: CustomCa | None = None
    """Its certificate authority, inline, besides those that the hosts trust."""
    mirrors: Annotated[tuple[_Place, ...], f.OneOrMore] = ()
    """Registries to try first, in order. One that needs a login or a CA has an entry of its own."""

    @property
    def location(self) -> Location:
        return location(self.url)

    @property
    def login(self) -> tuple[str, str] | None:
        return (
            (self.user, self.password.get_secret_value()) if self.user and self.password else None
        )


def default_registry(registries: Iterable[Registry]) -> Registry | None:
    return next((registry for registry in registries if registry.is_default), None)


def registry_at(registries: Iterable[Registry], place: Location) -> Registry:
    """The place, with what the file says of its host."""
    listed = next((each for each in registries if each.location.host == place.host), None)
    if listed is None:
        return Registry(url=str(place))
    url = Location(place.host, place.prefix, place.tls and listed.location.tls)
    return listed.model_copy(update={"url": str(url)})


def sources_of(registries: Iterable[Registry], image: ImageName) -> list[Registry]:
    """Where to look for an image: its registry's mirrors, then that registry."""
    registries = tuple(registries)
    home = registry_at(registries, Location(image.host))
    return [*(registry_at(registries, location(mirror)) for mirror in home.mirrors), home]


def check_registries(draft: Draft) -> None:
    entries = draft.items((KEY,))
    hub = Location(DOCKER_HUB)
    places = {key: draft.read((*key, "url"), location, hub) for key in entries}
    # containerd knows one login for a host, whatever the path.
    draft.unique("the host", [((*key, "url"), p.host) for key, p in places.items() if p])
    for key, place in places.items():
        check_login(draft, key)
        if place and not place.tls and draft.raw((*key, "custom_ca")):
            draft.problems.error((*key, "custom_ca"), "has no effect on an http:// registry")
        is_default = draft.read((*key, "is_default"), TypeAdapter(bool).validate_python)
        if is_default and place and place.host in _PUBLIC and not place.prefix:
            draft.problems.error(
                (*key, "is_default"),
                f"hosts would run whatever a stranger puts at {place.host}/lbforge; "
                "remove this key, or add a path of your own to `url`",
            )


def check_login(draft: Draft, section: tuple[str | int, ...]) -> None:
    for given, other in (("user", "password"), ("password", "user")):
        missing = (*section, other)
        lacks = not (draft.raw(missing) or draft.problems.is_faulty(missing))
        if lacks and draft.raw((*section, given)):
            draft.problems.error((*section, given), f"needs a `{other}` beside it")
