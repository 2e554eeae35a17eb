"""Flags that whole families of commands take, added here so that no command can lack them."""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Annotated, Any

import typer
from typer.models import CommandInfo

from lbforge.cli import options as o
from lbforge.cli import state, verbosity
from lbforge.config.parse.overrides import overriding

RecoverState = Annotated[
    bool,
    typer.Option(
        "--recover-state",
        envvar="LBFORGE_RECOVER_STATE",
        help="First fetch the state file from the hosts, if it is missing or out of date.",
    ),
]
# Each turns on the cluster file's key of the same name.
_SETTINGS = {
    "ssh_agent_auth": Annotated[
        bool, typer.Option("--ssh-agent-auth", help="Log in to every host with the SSH agent.")
    ],
    "ignore_docker_version": Annotated[
        bool, typer.Option("--ignore-docker-version", help="Do not check Docker's version.")
    ],
}
_VERBOSITY = {"debug": o.Debug, "quiet": o.Quiet}


def offer_shared_flags(app: typer.Typer) -> None:
    """A command reads a cluster file if it takes `config`, and uses SSH if it takes `accept`."""
    for command in _commands(app):
        assert command.callback is not None
        takes = command.callback.__annotations__
        flags: dict[str, object] = {}
        if "accept" in takes:
            flags |= _SETTINGS
            if command.callback not in (state.recover, state.claim):
                flags["recover_state"] = RecoverState
        if "config" in takes:
            command.callback = _with_flags(command.callback, flags | _VERBOSITY)


def _commands(app: typer.Typer) -> Iterator[CommandInfo]:
    yield from app.registered_commands
    for group in app.registered_groups:
        assert group.typer_instance is not None
        yield from _commands(group.typer_instance)


def _with_flags(command: Callable[..., None], flags: dict[str, object]) -> Callable[..., None]:
    @wraps(command)
    def run(**given: Any) -> None:
        on = {name for name in flags if given.pop(name)}
        if on & _VERBOSITY.keys():
            verbosity.choose(debug="debug" in on, quiet="quiet" in on)
        with overriding(dict.fromkeys(on & _SETTINGS.keys(), True)):
            if "recover_state" in on and not given.get("offline"):
                output = given.get("output", o.Format.TEXT)
                state.recover_first(given["config"], output, given["accept"], given["strict"])
            command(**given)

    signature = inspect.signature(command)
    added = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=kind)
        for name, kind in flags.items()
    )
    run.__annotations__ = {**command.__annotations__, **flags}
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *added])  # type: ignore[attr-defined]
    return run
