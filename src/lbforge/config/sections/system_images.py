"""`system_images`: other people's images in the place of lbforge's."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, Field

from lbforge.config.image_names import image_name
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.draft import Draft
from lbforge.config.parse.fields import Section
from lbforge.config.parse.problems import key_text
from lbforge.config.releases import line
from lbforge.config.sections.versions import etcd_key

KEY = "system_images"
KUBERNETES_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")

_KUBERNETES_KEYS = ("kubernetes", *KUBERNETES_PROGRAMS)
_NOT_LBFORGES = {
    "hyperkube": "Rancher's hyperkube ends at Kubernetes 1.32 and gets no more fixes",
    "rke-tools": "rke-tools holds RKE's own helpers",
}


def _usable(text: str) -> str:
    owner, _, name = image_name(text).path.rpartition("/")
    if owner.rpartition("/")[2] == "rancher" and name in _NOT_LBFORGES:
        raise ValueError(f"{_NOT_LBFORGES[name]}; remove this key to run lbforge's own image")
    return text


SystemImage = Annotated[str, AfterValidator(_usable)]


class SystemImages(Section):
    etcd: SystemImage | None = None
    """An image with `etcd`, `etcdctl` and, from 3.6, `etcdutl`. It needs no shell."""
    kubernetes: SystemImage | None = None
    """One image with the next four programs. The kubelet is always lbforge's."""
    kube_apiserver: SystemImage | None = Field(default=None, alias="kube-apiserver")
    """The API server's image. It wins over `kubernetes`."""
    kube_controller_manager: SystemImage | None = Field(
        default=None, alias="kube-controller-manager"
    )
    """The controller manager's, likewise."""
    kube_scheduler: SystemImage | None = Field(default=None, alias="kube-scheduler")
    """The scheduler's, likewise."""
    kube_proxy: SystemImage | None = Field(default=None, alias="kube-proxy")
    """kube-proxy's, likewise. It must hold iptables."""
    coredns: SystemImage | None = None
    """CoreDNS's image."""
    pod_infra_container: SystemImage | None = None
    """The pause image of every pod."""
    metrics_server: SystemImage | None = None
    """metrics-server's image. Default: upstream's, from the default registry if there is one."""

    def key_of(self, program: str) -> str | None:
        """The key that names an image for this process, if any does."""
        keys = (program, "kubernetes") if program in KUBERNETES_PROGRAMS else (program,)
        known = program in (*KUBERNETES_PROGRAMS, "etcd")
        return next((key for key in keys if known and self._at(key)), None)

    def image_of(self, program: str) -> str | None:
        key = self.key_of(program)
        return self._at(key) if key else None

    @property
    def for_hosts(self) -> dict[str, str]:
        """By program, those that Docker runs."""
        found = {name: self.image_of(name) for name in ("etcd", *KUBERNETES_PROGRAMS)}
        return {name: image for name, image in found.items() if image}

    @property
    def kubernetes_version(self) -> str | None:
        """As the tags have it. The loader has checked that they agree."""
        stated = (_stated(self._at(key) or "") for key in _KUBERNETES_KEYS)
        return next((f"v{version}" for version in stated if version), None)

    @property
    def etcd_version(self) -> str | None:
        return _stated(self.etcd or "")

    def _at(self, key: str) -> str | None:
        image: str | None = getattr(self, key.replace("-", "_"))
        return image


def _stated(image: str) -> str | None:
    """The version that starts a tag such as `v1.34.3-fips` or `3.6.4-0`."""
    tag = image and image_name(image).tag
    found = re.match(r"v?(\d{1,4}\.\d{1,4}\.\d{1,4})(?!\d)", tag or "")
    return ".".join(str(int(number)) for number in found[1].split(".")) if found else None


def etcd_tag(draft: Draft) -> str | None:
    return draft.read((KEY, "etcd"), _stated)


def check_system_images(draft: Draft) -> None:
    _check_tags(draft, ("kubernetes_version",), _KUBERNETES_KEYS, values.kubernetes_version)
    _check_tags(draft, etcd_key(draft), ("etcd",), values.etcd_version)


def _check_tags(
    draft: Draft, setting: Key, names: tuple[str, ...], parse: Callable[[str], str]
) -> None:
    """Flags, skew and etcd's steps follow one version, so every image must be of that one."""
    version = draft.read(setting, parse)
    for key in ((KEY, name) for name in names):
        if not (tagged := draft.read(key, _stated)):
            continue
        try:
            tagged = parse(tagged)
        except ValueError as error:
            draft.problems.error(key, f"its tag: {error}")
            continue
        if version in (None, line(tagged)):
            version, setting = tagged, key
        elif tagged != version:
            other = f"{key_text(setting)} ({draft.problems.source.locate(setting)})"
            draft.problems.error(key, f"its tag says {tagged}, and {other} says {version}")
