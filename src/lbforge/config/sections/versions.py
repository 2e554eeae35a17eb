"""`images.versions`: other releases of the programs than those that lbforge pins."""

from functools import partial
from typing import Annotated

from pydantic import AfterValidator

from lbforge.config import releases
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.draft import Draft
from lbforge.config.parse.fields import Section, plain_word
from lbforge.config.parse.problems import key_text

KEY = ("images", "versions")
ETCD_KEYS = (("services", "etcd", "version"), (*KEY, "etcd"))


def _of(product: str) -> AfterValidator:
    return AfterValidator(partial(values.companion_version, product))


class CompanionVersions(Section):
    containerd: Annotated[str, _of("containerd")] | None = None
    """The pods' containerd. Default, for each of these: [lbforge's choice](versions.md)."""
    runc: Annotated[str, _of("runc")] | None = None
    """The pods' runc."""
    cni: Annotated[str, _of("cni")] | None = None
    """The CNI plugins."""
    etcd: Annotated[str, _of("etcd")] | None = None
    """The same setting as `services.etcd.version`; either key sets both."""
    coredns: Annotated[str, _of("coredns")] | None = None
    """CoreDNS."""
    traefik: Annotated[str, _of("traefik")] | None = None
    """Traefik, for `ingress.provider: traefik`."""

    @property
    def stated(self) -> dict[str, str]:
        return self.model_dump(exclude_none=True)


def source_of(draft: Draft) -> str:
    """`directory` has the versions of upstream."""
    is_conda = draft.read(("images", "source"), plain_word) == plain_word("conda-forge")
    return "conda-forge" if is_conda else "upstream"


def etcd_key(draft: Draft) -> Key:
    """The one of etcd's two keys that the file uses."""
    return next((key for key in ETCD_KEYS if draft.raw(key) is not None), ETCD_KEYS[0])


def check_versions(draft: Draft) -> None:
    source = source_of(draft)
    ours, other = (draft.read(key, values.etcd_version) for key in ETCD_KEYS)
    if ours and other and ours != other:
        where = f"{key_text(ETCD_KEYS[0])} ({draft.problems.source.locate(ETCD_KEYS[0])})"
        draft.problems.error(ETCD_KEYS[1], f"says {other}, and {where} says {ours}; keep one")

    stated = {key: str(key[-1]) for key in draft.names(KEY)} | {ETCD_KEYS[0]: "etcd"}
    for key, product in stated.items():
        version = draft.read(key, partial(values.companion_version, product))
        if not version or draft.raw(("system_images", product)):
            continue
        if source == "conda-forge" and product in releases.FROM_DEBIAN:
            _check_packaged(draft, key, product, version)
        elif not releases.completed(product, version, source):
            message = f"lbforge knows no {product} {version} release; write {version}.PATCH"
            draft.problems.error(key, message)

    key = ("kubernetes_version",)
    version = draft.read(key, values.kubernetes_version)
    if version and not releases.completed("kubernetes", version, source):
        message = f"lbforge knows no {version} release on {source}; write {version}.PATCH"
        draft.problems.error(key, message)


def _check_packaged(draft: Draft, key: Key, product: str, version: str) -> None:
    packaged = getattr(releases.versions_for(None, "conda-forge"), product)
    if releases.line(version) != releases.line(packaged):
        draft.problems.error(
            key,
            f"with `source: conda-forge`, {product} is Debian's {releases.line(packaged)}; "
            "choose another source for another minor",
        )
