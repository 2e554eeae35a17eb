"""RKE's keys, and files made of them."""

import copy
from itertools import pairwise
from pathlib import Path

import yaml

ZEROS = {
    name: value
    for name, value in yaml.safe_load(Path(__file__).with_name("rke-keys.yml").read_text()).items()
    if not name.startswith("x-")
}
NODE = {"address": "a.example.com", "user": "u", "role": ["etcd", "controlplane", "worker"]}
# As `rke config` writes it: every key, and one host.
ALL_KEYS = ZEROS | {"nodes": [ZEROS["nodes"][0] | NODE | {"taints": []}], "private_registries": []}


def leaves(value=ZEROS, at=()):
    """Each key with its zero."""
    if value and isinstance(value, dict | list):
        for part, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*at, part))
    else:
        yield at, value


def file_with(*settings):
    """One node, and each (key, value)."""
    document = copy.deepcopy({"nodes": [NODE]})
    for key, value in settings:
        place = document
        for part, following in pairwise(key):
            empty = [{}] if following == 0 else {}
            place = place[part] if part == 0 else place.setdefault(part, empty)
        place[key[-1]] = copy.deepcopy(value)
    return yaml.safe_dump(document, sort_keys=False)


def something_like(zero):
    """A value of the same type that asks for something."""
    return {bool: True, int: 7, list: ["some"], dict: {"some": "thing"}}.get(type(zero), "some")
