"""The command lines and the settings that the manual shows are ones that lbforge takes."""

import re
import shlex
from contextlib import suppress

import pytest
import typer
import yaml

from lbforge.cli.main import app
from lbforge.config.schema import json_schema
from tests.unit.docs.manual import DOCS, PAGES, blocks, name_of, prose

LBFORGE = typer.main.get_command(app)
# These name commands and flags that lbforge does not have, or has no more.
OF_OTHER_PROGRAMS = (DOCS.parent / "CHANGELOG.md", DOCS / "reference/rke.md")


def parse(words, *, complete=True):
    """Parse as the command line does, and run no command. Prose may leave out what is required."""
    command = LBFORGE
    while words and hasattr(command, "commands"):
        first, *words = words
        if first in command.commands:
            command = command.commands[first]
        else:
            assert first in flags_of(command), f"no command or flag {first}"
    if complete:
        assert not hasattr(command, "commands"), "a command is missing"
        with suppress(typer.Exit):
            command.make_context(command.name, words)
    else:
        unknown = {word for word in words if word.startswith("-")} - flags_of(command)
        assert not unknown, f"no flag {unknown}"


def flags_of(command):
    return {"--help", *(flag for p in command.params for flag in p.opts + p.secondary_opts)}


def command_lines(page):
    for block in blocks(page, "sh") + blocks(page, "console"):
        for line in re.findall(r"(?m)(?:^|\$ |&& |=\S+ ) *lbforge (.+)$", block):
            yield shlex.split(re.split(r" \d?[>|]", line)[0], comments=True)


def mentions(page):
    """`lbforge up`, and also `up --yes`: a command's name counts if a flag follows."""
    commands = "|".join(LBFORGE.commands)
    for span in re.findall(r"`([^`]+)`", prose(page)):
        if span.startswith("lbforge ") or re.match(rf"({commands})( [a-z-]+)? -", span):
            yield span.removeprefix("lbforge ").split()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_command_lines_parse(page):
    for words in command_lines(page):
        parse(words)
    if page not in OF_OTHER_PROGRAMS:
        for words in mentions(page):
            parse(words, complete=False)


def test_the_lines_of_a_page_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Run `up --yes` or `lbforge status`.\n\n```sh\nlbforge up 2> log  # why\n"
        "$EDITOR x && lbforge plan\nA=b lbforge images push\n```\n"
    )
    assert list(command_lines(page)) == [["up"], ["plan"], ["images", "push"]]
    assert list(mentions(page)) == [["up", "--yes"], ["status"]]


@pytest.mark.parametrize("line", ["upp", "etcd", "up --dry-run", "logs cp1", "up -o yaml"])
def test_a_wrong_line_does_not_parse(line):
    with pytest.raises((AssertionError, typer.TyperException)):
        parse(line.split())


def test_settings_fit_the_schema():
    jsonschema = pytest.importorskip("jsonschema")
    validator = jsonschema.Draft202012Validator(json_schema() | {"required": []})
    examples = [(page, yaml.safe_load(text)) for page in PAGES for text in blocks(page, "yaml")]
    faults = [
        f"{name_of(page)}: {error.json_path}"
        for page, data in examples
        if "apiVersion" not in data
        for error in validator.iter_errors(data)
    ]
    assert examples
    assert faults == []
