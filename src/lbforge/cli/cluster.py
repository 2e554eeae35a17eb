"""Commands that change a cluster."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lbforge.cli import completion
from lbforge.cli import options as o
from lbforge.cli.output import Output, reporting
from lbforge.errors import RefusedError


def up(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    max_unavailable: o.MaxUnavailable = None,
    max_controlplane: o.MaxControlPlane = None,
    max_worker: o.MaxWorker = None,
    drain: o.DrainOption = None,
    disable_port_check: Annotated[
        bool, typer.Option("--disable-port-check", help="Do not try the ports between new hosts.")
    ] = False,
    update_only: Annotated[
        bool, typer.Option("--update-only", help="Only add and remove workers.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Remove hosts and etcd members without asking.")
    ] = False,
    custom_certs: o.CustomCerts = False,
    cert_dir: o.CertDir = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
    bundle: o.BundleOption = None,
) -> None:
    """Create the cluster, or make it match the file."""
    limits = (max_unavailable, max_controlplane, max_worker, drain)
    _converge(
        "up",
        config,
        output,
        limits,
        accept,
        strict,
        check_ports=not disable_port_check,
        yes=yes,
        workers_only=update_only,
        bundle=bundle,
        certificates=(custom_certs, cert_dir),
    )


def upgrade(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    max_unavailable: o.MaxUnavailable = None,
    max_controlplane: o.MaxControlPlane = None,
    max_worker: o.MaxWorker = None,
    drain: o.DrainOption = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
    bundle: o.BundleOption = None,
) -> None:
    """Roll the cluster to the file's versions and settings."""
    limits = (max_unavailable, max_controlplane, max_worker, drain)
    _converge("upgrade", config, output, limits, accept, strict, bundle=bundle)


def restart(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    service: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only this process; may be repeated.",
            autocompletion=completion.services,
        ),
    ] = None,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST", help="Only this host; may be repeated.", autocompletion=completion.hosts
        ),
    ] = None,
    max_unavailable: o.MaxUnavailable = None,
    max_controlplane: o.MaxControlPlane = None,
    max_worker: o.MaxWorker = None,
    drain: o.DrainOption = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """Restart processes in a rollout."""
    limits = (max_unavailable, max_controlplane, max_worker, drain)
    _converge("restart", config, output, limits, accept, strict, only=(service, host))


def _converge(
    command: str,
    path: Path,
    output: o.Format,
    limits: tuple[o.Limit | None, o.Limit | None, o.Limit | None, bool | None],
    accept: list[str] | None,
    strict: bool,
    *,
    only: tuple[list[str] | None, list[str] | None] | None = None,
    check_ports: bool = True,
    yes: bool = False,
    workers_only: bool = False,
    bundle: Path | None = None,
    certificates: tuple[bool, Path | None] = (False, None),
) -> None:
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.cli.reports.cluster import outcome_report
        from lbforge.commands.converge import converge
        from lbforge.commands.request import Request
        from lbforge.config.loader import load_config

        config = inputs.bundled(load_config(path), bundle, command, out.progress)
        request = Request(
            command,
            inputs.transport(config, accept, strict),
            inputs.strategy(*limits),
            inputs.restart(config, *only) if only else None,
            check_ports,
            allow_erasures=(lambda erasures: None) if yes else partial(_confirm_erasures, out),
            workers_only=workers_only,
            certificates=inputs.certificates(config, *certificates),
        )
        out.result(*outcome_report(converge(config, request, out.progress)))


def _confirm_erasures(out: Output, erasures: Sequence[str]) -> None:
    from lbforge.commands.request import withhold_consent

    if not sys.stdin.isatty():
        withhold_consent(erasures)
    _ask(out, "\n  ".join(["This will:", *erasures]) + "\nGo on?")


def remove(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    force: Annotated[bool, typer.Option("--force", help="Do not ask first.")] = False,
    break_lock: Annotated[
        bool, typer.Option("--break-lock", help="Go on without a majority of the etcd hosts.")
    ] = False,
    cluster_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The cluster to erase, if its state file is lost."),
    ] = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """Erase the cluster and its data from the hosts."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.remove import remove_cluster
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        if not force:
            data = "its files" if loaded.services.etcd.is_external else "its etcd data"
            _confirm_removal(out, loaded.cluster_name, [node.name for node in loaded.nodes], data)
        transport = inputs.transport(loaded, accept, strict)
        cleaned = remove_cluster(
            loaded, transport, out.progress, cluster_id=cluster_id, break_lock=break_lock
        )
        text = (
            f"Removed the cluster from {', '.join(cleaned)}."
            if cleaned
            else "The hosts hold no cluster."
        )
        out.result({"removed": cleaned}, text)


def _confirm_removal(out: Output, cluster: str, hosts: list[str], data: str) -> None:
    if not sys.stdin.isatty():
        raise RefusedError(
            "there is no terminal to ask on", hint="pass --force to remove the cluster"
        )
    _ask(out, f"Erase cluster {cluster!r}, its pods and {data} from {', '.join(hosts)}?")


def _ask(out: Output, question: str) -> None:
    if not out.agrees(question):
        raise RefusedError("nothing was removed")


def drain_node(
    host: o.HostArgument,
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    max_unavailable: o.MaxUnavailable = None,
    max_controlplane: o.MaxControlPlane = None,
    max_worker: o.MaxWorker = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """Cordon and drain a host, if the budget allows for one more to be out."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.node import drain_host
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        name = inputs.host_name(loaded, host)
        strategy = inputs.strategy(max_unavailable, max_controlplane, max_worker)
        drain_host(loaded, name, inputs.transport(loaded, accept, strict), strategy, out.progress)
        text = f"{name} is drained. Bring it back with `lbforge node uncordon {name}`."
        out.result({"host": name, "cordoned": True}, text)


def uncordon_node(
    host: o.HostArgument,
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """Wait until a drained host is Ready, and let pods onto it again."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.node import uncordon_host
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        name = inputs.host_name(loaded, host)
        uncordon_host(loaded, name, inputs.transport(loaded, accept, strict), out.progress)
        out.result({"host": name, "cordoned": False}, f"{name} is back in service.")


def register(app: typer.Typer) -> None:
    for command in (up, upgrade, restart, remove):
        app.command()(command)
    node = o.command_group("Take a host out for its own upkeep, and bring it back.")
    node.command("drain")(drain_node)
    node.command("uncordon")(uncordon_node)
    app.add_typer(node, name="node")
