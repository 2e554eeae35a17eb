"""The `lbforge` entry point."""

import json
import re
import signal
import sys
from typing import Annotated

import typer

from lbforge import __version__
from lbforge.cli import cluster, config, etcd, images, inspection, keys, lab, state
from lbforge.cli.options import command_group
from lbforge.cli.output import error_document
from lbforge.errors import InputError

app = command_group("Turn SSH hosts running Docker into a highly available Kubernetes cluster.")
for commands in (config, cluster, inspection, etcd, keys, state, images, lab):
    commands.register(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lbforge {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # A cancelled pipeline job and a closed terminal deserve the same care as Ctrl-C.
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="lbforge")
    except SystemExit as leaving:
        # Typer has explained a usage error on stderr; a script still expects its JSON.
        if isinstance(usage := leaving.__context__, typer.TyperException) and _json_was_asked_for():
            print(json.dumps({"error": error_document(InputError(usage.format_message()))}))
        raise


def _json_was_asked_for() -> bool:
    words = " ".join(sys.argv[1:]).partition(" -- ")[0]
    return re.search(r"(^| )(--output[ =]|-o ?)json( |$)", words) is not None
