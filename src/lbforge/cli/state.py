"""`lbforge state recover`, and `--recover-state` for every command that reaches the hosts."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from lbforge.cli import options as o
from lbforge.cli.output import reporting
from lbforge.errors import RefusedError

RecoverState = Annotated[
    bool,
    typer.Option(
        "--recover-state",
        envvar="LBFORGE_RECOVER_STATE",
        help="First fetch the state file from the hosts, if it is missing or out of date.",
    ),
]


def recover(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read the cluster's Secret with this, and use no SSH."),
    ] = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """Write the state file and the kubeconfig again, from the cluster's own copy."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.config.loader import load_config
        from lbforge.config.paths import kubeconfig_path, state_path
        from lbforge.operations.recover import recover_state
        from lbforge.operations.session import warn_of_keys

        loaded = load_config(config)
        found = recover_state(
            loaded, inputs.trust(loaded, accept, strict), out.progress, kubeconfig
        )
        if found is None:
            raise RefusedError(
                f"{'the cluster holds' if kubeconfig else 'the hosts hold'} no copy of the state",
                hint="a snapshot has one too: see `lbforge etcd snapshot-restore`",
            )
        warn_of_keys(found.state, out.progress)
        path = state_path(loaded.path)
        lines = [f"Wrote {path}." if found.replaced else f"{path} is up to date."]
        lines += [f"The file that was there is now {found.set_aside}."] * bool(found.set_aside)
        document = {
            "changed": found.replaced,
            "cluster_id": found.state.cluster_id,
            "generation": found.state.generation,
            "state": str(path),
            "kubeconfig": str(kubeconfig_path(loaded.path)),
        }
        out.result(document, "\n".join(lines))


def _recovering(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def with_recovery(*, recover_state: bool, **given: Any) -> None:
        if recover_state and not given.get("offline"):
            _recover_first(given["config"], given["output"], given["accept"], given["strict"])
        command(**given)

    signature = inspect.signature(command)
    flag = inspect.Parameter(
        "recover_state", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=RecoverState
    )
    with_recovery.__annotations__ = {**command.__annotations__, flag.name: RecoverState}
    parameters = [*signature.parameters.values(), flag]
    with_recovery.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return with_recovery


def _recover_first(path: Path, output: o.Format, accept: list[str] | None, strict: bool) -> None:
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.config.loader import load_config
        from lbforge.operations.recover import recover_state

        config = load_config(path)
        found = recover_state(config, inputs.trust(config, accept, strict), out.progress)
        if found and found.replaced:
            out.progress.note(f"recovered generation {found.state.generation} of the state")


def _offer_recovery(app: typer.Typer) -> None:
    for command in app.registered_commands:
        if command.callback and "accept" in command.callback.__annotations__:
            command.callback = _recovering(command.callback)
    for group in app.registered_groups:
        assert group.typer_instance is not None
        _offer_recovery(group.typer_instance)


def register(app: typer.Typer) -> None:
    """After all the commands that are to get the flag."""
    _offer_recovery(app)
    state = o.command_group("Get a lost or outdated state file back.")
    state.command()(recover)
    app.add_typer(state, name="state")
