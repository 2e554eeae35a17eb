"""Every command and flag as Markdown, from the Typer app."""

import re

import typer

from lbforge.cli.main import app
from tests.unit.docs.manual import anchor, table

# Listed once, and linked from each command that takes them all.
SHARED = {
    "common flags": ("--config", "--output", "--debug", "--quiet"),
    "SSH flags": (
        "--accept-host-key",
        "--strict-host-keys",
        "--ssh-agent-auth",
        "--ignore-docker-version",
    ),
    "recovery flag": ("--recover-state",),
    "budget flags": (
        "--max-unavailable",
        "--max-unavailable-controlplane",
        "--max-unavailable-worker",
    ),
    "S3 flags": (
        "--s3",
        "--s3-endpoint",
        "--s3-endpoint-ca",
        "--bucket-name",
        "--folder",
        "--region",
        "--access-key",
        "--secret-key",
    ),
}
HEADER = ("Flag or argument", "Meaning")


def command_reference():
    root = typer.main.get_command(app)
    commands = dict(commands_in(root, "lbforge"))
    first = {}
    for command in commands.values():
        first = rows_of(command) | first
    shared = {title: {flag: first[flag] for flag in flags} for title, flags in SHARED.items()}
    links = (f"[`{name.removeprefix('lbforge ')}`](#{anchor(name)})" for name in commands)
    parts = [" ·\n".join(links)]
    for name, command in commands.items():
        parts += section(name, command, shared)
    parts += ["## Flags before the command", table(HEADER, rows_of(root).values())]
    for title, rows in shared.items():
        parts += [f"## {title[0].upper()}{title[1:]}", table(HEADER, rows.values())]
    return "\n\n".join(parts)


def commands_in(group, prefix):
    for word, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_in(command, f"{prefix} {word}")
        elif not command.hidden:
            yield f"{prefix} {word}", command


def section(name, command, shared):
    rows, links = rows_of(command), []
    for title, flags in shared.items():
        if flags.items() <= rows.items():
            links.append(f"[{title}](#{anchor(title)})")
            rows = {flag: row for flag, row in rows.items() if flag not in flags}
    yield f"## `{name}`"
    yield command.help + (f" Takes the {listed(links)}." if links else "")
    if rows:
        yield table(HEADER, rows.values())


def listed(words):
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def rows_of(command):
    """What `--help` says of each parameter, by its first name."""
    context, rows = typer.Context(command), {}
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            usage, meaning = record
            if parameter.param_type_name == "argument":
                usage = usage.rpartition(" <")[0]
            rows[parameter.opts[0]] = f"`{usage}`", re.sub(r"\[([^]]+)\]$", r"(\1)", meaning)
    return rows
