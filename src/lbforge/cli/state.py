"""Getting the state file and the kubeconfig back."""

from pathlib import Path

import typer

from lbforge.cli import options as o
from lbforge.cli.output import reporting
from lbforge.errors import RefusedError


def recover(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """Write the state file and the kubeconfig again, from the hosts' copies."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.cluster.connection import warn_of_keys
        from lbforge.commands.recover import recover_state
        from lbforge.config.loader import load_config
        from lbforge.config.paths import kubeconfig_path, state_path

        loaded = load_config(config)
        found = recover_state(loaded, inputs.transport(loaded, trust), out.progress)
        if found is None:
            raise RefusedError(
                "the hosts hold no copy of the state",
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


def claim(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """Make the state this file's, after a change of cluster_name or of the file's name."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.claim_state import claim_state
        from lbforge.config.loader import load_config
        from lbforge.config.paths import state_path

        loaded = load_config(config)
        state = claim_state(loaded, inputs.transport(loaded, trust), out.progress)
        path = state_path(loaded.path)
        out.result(
            {"state": str(path), "cluster_id": state.cluster_id, "hosts": list(state.hosts)},
            f"{config} and the name {loaded.cluster_name!r} now stand for the cluster on "
            f"{', '.join(state.hosts)}.",
        )


def get_kubeconfig(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """Write the kubeconfig again, from the state file. Asks no host."""
    with reporting(output) as out:
        from lbforge.commands.recover import recover_kubeconfig
        from lbforge.config.loader import load_config

        path, set_aside = recover_kubeconfig(load_config(config), out.progress)
        lines = [f"Wrote {path}."]
        lines += [f"The file that was there is now {set_aside}."] * bool(set_aside)
        out.result({"kubeconfig": str(path)}, "\n".join(lines))


def recover_first(path: Path, output: o.Format, trust: o.Trust) -> None:
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.recover import recover_state
        from lbforge.config.loader import load_config

        config = load_config(path)
        found = recover_state(config, inputs.transport(config, trust), out.progress)
        if found and found.replaced:
            out.progress.note(f"recovered generation {found.state.generation} of the state")


def register(app: typer.Typer) -> None:
    state = o.command_group("Get a state file back, or give it to a renamed cluster.")
    state.command()(recover)
    state.command()(claim)
    app.add_typer(state, name="state")
    util = o.command_group("RKE's names for getting the state file and the kubeconfig back.")
    util.command("get-state-file")(recover)
    util.command("get-kubeconfig")(get_kubeconfig)
    app.add_typer(util, name="util")
