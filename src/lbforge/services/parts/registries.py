"""What the pods' containerd is told of `private_registries`."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass

from lbforge.config.image_names import Location
from lbforge.config.releases import numbers
from lbforge.config.sections.registries import Registry, registry_at
from lbforge.services.process import File

USERS_HOSTS = "/etc/containerd/certs.d"
_OUR_HOSTS = "certs.d"
_TABLE = 'plugins."io.containerd.grpc.v1.cri".registry'
# It is to drop `configs`. Headers work from 2.1, but outrank a pod's own pull secret.
_HEADERS_SINCE = (2, 4)
# The other way to pull, the default from 2.1, reads only one directory of hosts.
_LOCAL_PULL = ('[plugins."io.containerd.cri.v1.images"]', "use_local_image_pull = true")


@dataclass(frozen=True)
class RegistrySettings:
    registries: Sequence[Registry]
    directory: str  # Where containerd finds its files.
    containerd: str

    @property
    def table_has_logins(self) -> bool:
        return not self._by_header and any(registry.login for registry in self.registries)

    def table(self) -> str:
        """For containerd's configuration."""
        # Ours first, or a `_default` among the user's would hide them.
        paths = [f"{self.directory}/{_OUR_HOSTS}"] * bool(self._with_hosts_file)
        lines = [f"[{_TABLE}]", f"config_path = {json.dumps(':'.join([*paths, USERS_HOSTS]))}"]
        for registry in self.registries:
            if registry.login and not self._by_header:
                entry = f"{_TABLE}.configs.{json.dumps(registry.url.api_host)}.auth"
                lines += ["", f"[{entry}]", f'auth = "{_encoded(registry.login)}"']
        if paths and numbers(self.containerd) >= (2, 1):
            lines += ["", *_LOCAL_PULL]
        return "\n".join(lines)

    def files(self) -> dict[str, File]:
        files = {}
        for registry in self._with_hosts_file:
            folder = f"{_OUR_HOSTS}/{registry.url.host}"
            # Secret also without a login, as a plan would show the line of one that goes.
            files[f"{folder}/hosts.toml"] = File(self._hosts_toml(registry), secret=True)
            if registry.custom_ca:
                files[f"{folder}/ca.crt"] = File(registry.custom_ca)
        return files

    @property
    def _by_header(self) -> bool:
        return numbers(self.containerd) >= _HEADERS_SINCE

    @property
    def _with_hosts_file(self) -> list[Registry]:
        """The others stay open to a hosts.toml of the user's."""
        return [
            each
            for each in self.registries
            if each.custom_ca or each.mirrors or not each.url.tls or self._header(each, "")
        ]

    def _hosts_toml(self, registry: Registry) -> str:
        lines = [f"server = {json.dumps(registry.url.origin)}", *self._trust(registry)]
        lines += self._header(registry, "")
        lines += ["", "[host]"]  # Without the table, containerd 1.7 ignores the whole file.
        places = (registry_at(self.registries, url) for url in registry.mirrors)
        for mirror in {place.url: place for place in places}.values():
            table = f"host.{json.dumps(_api_root(mirror.url))}"
            lines += [
                "",
                f"[{table}]",
                'capabilities = ["pull", "resolve"]',
                "override_path = true",
                *self._trust(mirror),
                *self._header(mirror, f"{table}."),
            ]
        return "\n".join([*lines, ""])

    def _trust(self, registry: Registry) -> list[str]:
        path = f"{self.directory}/{_OUR_HOSTS}/{registry.url.host}/ca.crt"
        return [f"ca = {json.dumps(path)}"] if registry.custom_ca else []

    def _header(self, registry: Registry, parent: str) -> list[str]:
        """containerd sends it to the host of that table alone, not to its mirrors."""
        if not (self._by_header and registry.login):
            return []
        return ["", f"[{parent}header]", f'Authorization = "Basic {_encoded(registry.login)}"']


def _api_root(place: Location) -> str:
    return f"{place.origin}/v2/{place.prefix}".rstrip("/")


def _encoded(login: tuple[str, str]) -> str:
    return base64.b64encode(":".join(login).encode()).decode()
