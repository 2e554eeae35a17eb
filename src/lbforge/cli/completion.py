"""Shell completion. It reads the cluster file, asks no host, and never complains."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lbforge.errors import LbforgeError

if TYPE_CHECKING:
    from lbforge.config.model import ClusterConfig


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(shell: Annotated[Shell, typer.Argument(metavar="bash|zsh|fish")]) -> None:
    """Print a shell's completion script."""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    print(get_completion_script(prog_name="lbforge", complete_var="_LBFORGE_COMPLETE", shell=shell))


def hosts(ctx: typer.Context) -> list[str]:
    config = _config(ctx)
    return [node.name for node in config.nodes] if config else []


def services(ctx: typer.Context) -> list[str]:
    """Those that the file gives to the host, if one has been named."""
    from lbforge.cluster.desired.state import imagine_cluster
    from lbforge.plan.hosts import plan_hosts

    if (config := _config(ctx)) is None:
        return []
    try:
        plans = plan_hosts(imagine_cluster(config, None))
    except LbforgeError:
        return []
    host = ctx.params.get("host")
    asked = [plans[host]] if isinstance(host, str) and host in plans else plans.values()
    return sorted({name for plan in asked for name in plan.processes})


def _config(ctx: typer.Context) -> "ClusterConfig | None":
    from lbforge.config.loader import load_config

    try:
        # The shell has not expanded the line yet.
        return load_config(Path(ctx.params["config"]).expanduser(), read_secrets=False)
    except (LbforgeError, RuntimeError):
        return None


def register(app: typer.Typer) -> None:
    app.command()(completion)
