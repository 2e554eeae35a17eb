"""The `lbforge` entry point."""

import importlib

from lbforge.cli.options import command_group

app = command_group("Turn SSH hosts running Docker into a highly available Kubernetes cluster.")

for _name in ("config", "cluster", "images", "lab"):
    try:
        importlib.import_module(f"lbforge.cli.{_name}").register(app)
    except ModuleNotFoundError as error:
        if error.name != f"lbforge.cli.{_name}":
            raise


def main() -> None:
    app(prog_name="lbforge")
