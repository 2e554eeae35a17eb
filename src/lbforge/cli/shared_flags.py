"""Flags that whole families of commands take, added here so that no command can lack them."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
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
    """A command reads a cluster file if it takes `config`, and uses SSH if it takes `trust`."""
    for command in _commands(app):
        assert command.callback is not None
        takes = command.callback.__annotations__
        flags: dict[str, object] = {}
        if "trust" in takes:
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
    """Typer sees a parameter that is a dataclass as one flag for each of its fields."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(*(given.pop(field.name) for field in fields(group)))
        on = {name for name in flags if given.pop(name)}
        if on & _VERBOSITY.keys():
            verbosity.choose(debug="debug" in on, quiet="quiet" in on)
        with overriding(dict.fromkeys(on & _SETTINGS.keys(), True)):
            if "recover_state" in on and not given.get("offline"):
                output = given.get("output", o.Format.TEXT)
                state.recover_first(given["config"], output, given["trust"])
            command(**given)

    parameters: list[inspect.Parameter] = []
    for each in own:
        is_group = each.name in groups
        parameters += inspect.signature(each.annotation).parameters.values() if is_group else [each]
    parameters += (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=kind)
        for name, kind in flags.items()
    )
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
