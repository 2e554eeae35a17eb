"""`lbforge node`."""

import typer

from lbforge.cli import options as o
from lbforge.cli.output import reporting


def drain_node(
    host: o.HostArgument,
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    limits: o.Limits = o.LIMITS,
    trust: o.Trust = o.TRUST,
) -> None:
    """Cordon and drain a host, if the budget allows for one more to be out."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.node import drain_host
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        name = inputs.host_name(loaded, host)
        strategy = inputs.strategy(limits)
        drain_host(loaded, name, inputs.transport(loaded, trust), strategy, out.progress)
        text = f"{name} is drained. Bring it back with `lbforge node uncordon {name}`."
        out.result({"host": name, "cordoned": True}, text)


def uncordon_node(
    host: o.HostArgument,
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """Wait until a drained host is Ready, and let pods onto it again."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.node import uncordon_host
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        name = inputs.host_name(loaded, host)
        uncordon_host(loaded, name, inputs.transport(loaded, trust), out.progress)
        out.result({"host": name, "cordoned": False}, f"{name} is back in service.")


def register(app: typer.Typer) -> None:
    node = o.command_group("Take a host out for its own upkeep, and bring it back.")
    node.command("drain")(drain_node)
    node.command("uncordon")(uncordon_node)
    app.add_typer(node, name="node")
