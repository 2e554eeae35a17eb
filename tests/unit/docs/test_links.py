"""A reader can get to every page, and every link leads somewhere."""

import re

import pytest

from tests.unit.docs.manual import DOCS, PAGES, anchor, name_of, prose


def links(page):
    """The relative ones, each as its file and its anchor."""
    for target in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page)):
        path, _, fragment = target.partition("#")
        yield (page.parent / path).resolve() if path else page.resolve(), fragment


def anchors(page):
    return {anchor(heading) for heading in re.findall(r"(?m)^#+ (.+)$", prose(page))}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_anchors_resolve(page):
    broken = [
        f"{path}#{fragment}"
        for path, fragment in links(page)
        if not path.exists() or (fragment and fragment not in anchors(path))
    ]
    assert broken == []


def test_the_index_links_to_every_page():
    linked = {path for path, _ in links(DOCS / "README.md")}
    assert {page.resolve() for page in DOCS.glob("*/*.md")} - linked == set()


@pytest.mark.parametrize("page", sorted(DOCS.glob("tasks/*.md")), ids=name_of)
def test_a_task_starts_with_its_commands(page):
    assert re.match(r"# .+\n\n```sh\n", page.read_text())
