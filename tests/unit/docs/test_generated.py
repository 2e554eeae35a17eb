"""The tables in the docs come from the code. UPDATE_DOCS=1 writes them again."""

import os
import re
from dataclasses import astuple
from typing import get_origin

import pytest

from lbforge.config.meanings import meanings
from lbforge.config.model import ClusterConfig, Service, Services, SshTarget
from lbforge.config.parse.keys import keys_of
from lbforge.config.parse.references import models_in, referable_keys
from lbforge.config.releases import RELEASES, TESTED, versions_for
from lbforge.config.rke.keys import UNHONOURED


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def key_rows(section, prefix=""):
    for name, field in section.model_fields.items():
        key = field.alias or name
        if any(
            section is not s and issubclass(section, s) and name in s.model_fields
            for s in (Service, SshTarget)
        ):
            continue
        inner = keys_of(section)[key]
        if meaning := meanings(section).get(key):
            shown = isinstance(field.default, str | int | float) and field.default != ""
            default = f"`{str(field.default).lower()}`" if shown else ""
            yield (
                f"`{prefix}{key}`",
                "required" if field.is_required() else default,
                " ".join(meaning.split()),
            )
        if inner not in (None, Service):
            is_list = get_origin(field.annotation) is tuple
            yield from key_rows(inner, f"{prefix}{key}{'[]' * is_list}.")


def referable_rows(section, at=""):
    if names := sorted(referable_keys(section)):
        yield f"`{at}`", ", ".join(f"`{name}`" for name in names)
    for name, inner in models_in(section).items():
        if inner:
            yield from referable_rows(inner, f"{at}.{name}".lstrip("."))


def unhonoured_rows():
    """One for the keys that share their places and their advice."""
    places, rows = {}, {}
    for place, keys in UNHONOURED.items():
        for name, advice in keys.items():
            places.setdefault((name, advice.instead), []).append(
                f"`{place}`" if place else "the top"
            )
    for (name, instead), found in places.items():
        where = "every service" if len(found) == len(keys_of(Services)) else ", ".join(found)
        rows.setdefault((where, instead), []).append(f"`{name}`")
    return [(where, ", ".join(names), instead) for (where, instead), names in rows.items()]


KEYS = ("Key", "Default", "Meaning")
VERSIONS = ("Kubernetes", "etcd", "CoreDNS", "containerd", "runc", "CNI plugins", "Traefik")
UPSTREAM = [astuple(versions_for(f"v1.{n}", "upstream")) for n in RELEASES]
TABLES = {
    "configuration.md": [
        *(table(KEYS, key_rows(section)) for section in (ClusterConfig, SshTarget, Service)),
        table(("In", "Keys"), referable_rows(ClusterConfig)),
    ],
    "rke.md": [table(("In", "Keys", "Instead"), unhonoured_rows())],
    "versions.md": [table(VERSIONS, UPSTREAM), table(VERSIONS, map(astuple, TESTED))],
}


@pytest.mark.parametrize("page", TABLES)
def test_the_tables_are_current(pytestconfig, page):
    path, tables = pytestconfig.rootpath / "docs/reference" / page, iter(TABLES[page])
    current = re.sub(
        r"(<!-- generated -->\n)(\|.*\n)*", lambda found: found[1] + next(tables), path.read_text()
    )
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(current)
    assert next(tables, None) is None
    assert path.read_text() == current
