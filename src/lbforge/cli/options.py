"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


DEFAULT_CONFIG = Path("cluster.yml")

ConfigOption = Annotated[
    Path,
    typer.Option("--config", envvar="LBFORGE_CONFIG", metavar="FILE", help="The cluster file."),
]
OutputOption = Annotated[
    Format,
    typer.Option("--output", "-o", help="With json, stdout is one JSON document, on failure too."),
]


def command_group(summary: str) -> typer.Typer:
    # Plain help: rendering it with rich would double the time that `--help` takes.
    return typer.Typer(
        help=summary, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
    )
