"""An image's digest: a SHA-256 of its layers' digests and the settings that containers inherit.

Docker's own id will not do, as its two image stores give one image different ids. This one can be
had from `docker inspect` on either, and from the config in an archive.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

_INHERITED = ("cmd", "entrypoint", "env", "labels", "stopsignal", "user", "workingdir")


def of_config(config: bytes) -> str:
    """Raises ValueError for a config that Docker might read differently."""
    image = _fields(json.loads(config, object_pairs_hook=_without_repeats))
    return _digest(_fields(image["rootfs"])["diff_ids"], image.get("config"))


def of_inspected(image: Mapping[str, Any]) -> str:
    return _digest(image["RootFS"].get("Layers"), image.get("Config"))


def _digest(layers: Sequence[str] | None, config: Mapping[str, Any] | None) -> str:
    settings = _fields(config)
    content = {name: settings.get(name) for name in _INHERITED} | {
        "healthcheck": _fields(settings.get("healthcheck")).get("test"),
        "layers": layers,
        "volumes": sorted(settings.get("volumes") or ()),
    }
    # Versions of Docker differ on whether they show what is not set.
    text = json.dumps({name: value for name, value in content.items() if value}, sort_keys=True)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _fields(structure: Mapping[str, Any] | None) -> dict[str, Any]:
    """Docker reads a field's name whatever its case."""
    return _without_repeats([(name.casefold(), value) for name, value in (structure or {}).items()])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("its config has a field twice")
    return found
