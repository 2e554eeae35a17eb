"""What the pods' containerd is told of `private_registries`."""

import base64
import json
from collections.abc import Sequence

from lbforge.config.image_names import Location, location
from lbforge.config.registries import Registry, registry_at
from lbforge.services.process import File

USERS_HOSTS = "/etc/containerd/certs.d"
_OUR_HOSTS = "certs.d"
_TABLE = 'plugins."io.containerd.grpc.v1.cri".registry'


def registry_table(registries: Sequence[Registry], directory: str) -> str:
    """For containerd's configuration. `directory` is where its files are."""
    # Ours first, or a `_default` among the user's would hide them.
    paths = [f"{directory}/{_OUR_HOSTS}"] * any(map(_needs_hosts_file, registries))
    lines = [f"[{_TABLE}]", f"config_path = {json.dumps(':'.join([*paths, USERS_HOSTS]))}"]
    for registry in registries:
        # Even an empty entry makes containerd 2 pull in the one way that reads both paths.
        entry = f"{_TABLE}.configs.{json.dumps(registry.location.api_host)}"
        lines += ["", f"[{entry}]"]
        if registry.login:
            encoded = base64.b64encode(":".join(registry.login).encode()).decode()
            lines += [f"[{entry}.auth]", f'auth = "{encoded}"']
    return "\n".join(lines)


def hosts_files(registries: Sequence[Registry], directory: str) -> dict[str, File]:
    files = {}
    for registry in filter(_needs_hosts_file, registries):
        folder = f"{_OUR_HOSTS}/{registry.location.host}"
        files[f"{folder}/hosts.toml"] = File(_hosts_toml(registry, registries, directory))
        if registry.custom_ca:
            files[f"{folder}/ca.crt"] = File(registry.custom_ca)
    return files


def _needs_hosts_file(registry: Registry) -> bool:
    """One with only a login stays open to a hosts.toml of the user's."""
    return bool(registry.custom_ca or registry.mirrors or not registry.location.tls)


def _hosts_toml(registry: Registry, registries: Sequence[Registry], directory: str) -> str:
    lines = [f"server = {json.dumps(registry.location.origin)}", *_trust(registry, directory)]
    lines += ["", "[host]"]  # Without the table, containerd 1.7 ignores the whole file.
    places = (registry_at(registries, location(url)) for url in registry.mirrors)
    for mirror in {place.url: place for place in places}.values():
        lines += [
            "",
            f"[host.{json.dumps(_api_root(mirror.location))}]",
            'capabilities = ["pull", "resolve"]',
            "override_path = true",
            *_trust(mirror, directory),
        ]
    return "\n".join([*lines, ""])


def _api_root(place: Location) -> str:
    return f"{place.origin}/v2/{place.prefix}".rstrip("/")


def _trust(registry: Registry, directory: str) -> list[str]:
    path = f"{directory}/{_OUR_HOSTS}/{registry.location.host}/ca.crt"
    return [f"ca = {json.dumps(path)}"] if registry.custom_ca else []
