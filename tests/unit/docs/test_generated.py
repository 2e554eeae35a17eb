"""The marked parts of the reference come from the code. UPDATE_DOCS=1 writes them again."""

import os
import re
from dataclasses import astuple

import pytest

from lbforge.config.releases import RELEASES, TESTED, versions_for
from tests.unit.docs import key_reference as keys
from tests.unit.docs.command_reference import command_reference
from tests.unit.docs.flag_reference import flag_reference
from tests.unit.docs.manual import DOCS, ROOT, table

MARKED = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)


def versions(rows):
    header = ("Kubernetes", "etcd", "CoreDNS", "containerd", "runc", "CNI plugins", "Traefik")
    return table(header, map(astuple, rows))


PARTS = {
    "commands.md": {"commands": command_reference},
    "configuration.md": {
        "keys": keys.key_reference,
        "service keys": lambda: keys.shared_keys(keys.Service),
        "ssh keys": lambda: keys.shared_keys(keys.SshTarget),
        "toleration keys": lambda: keys.shared_keys(keys.Toleration),
        "references": keys.referable,
    },
    "flags.md": {"flags": flag_reference},
    "limits.md": {"tested": lambda: versions(TESTED)},
    "rke.md": {"unhonoured": keys.unhonoured},
    "versions.md": {
        "companions": lambda: versions(versions_for(f"v1.{n}", "upstream") for n in RELEASES)
    },
}


@pytest.mark.parametrize("page", PARTS)
def test_the_generated_parts_are_current(page):
    path, parts = DOCS / "reference" / page, PARTS[page]
    assert MARKED.findall(path.read_text()) == list(parts)
    current = MARKED.sub(
        lambda found: f"<!-- generated: {found[1]} -->\n\n{parts[found[1]]()}\n\n<!-- end -->",
        path.read_text(),
    )
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(current)
    assert path.read_text() == current, "run `UPDATE_DOCS=1 pytest tests/unit/docs`"


def test_the_packages_for_a_base_image_are_those_that_the_recipes_install():
    recipes = (ROOT / "src/lbforge/images/recipes").glob("*.Dockerfile")
    text = "".join(recipe.read_text() for recipe in recipes).replace("\\\n", " ")
    installed = " ".join(re.findall(r"/install-packages\.sh ([^&\n]+)", text))
    page = (DOCS / "reference/images.md").read_text()
    listed = re.search(r"these packages.*?:\n(.*?)For `conda-forge`, add `(.*?)`", page, re.DOTALL)
    assert set(" ".join(listed.groups()).split()) == set(re.findall(r"[a-z][a-z0-9-]+", installed))
