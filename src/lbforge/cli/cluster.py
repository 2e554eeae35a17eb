"""Commands that change a cluster."""

from pathlib import Path
from typing import Annotated

import typer

from lbforge.cli import completion
from lbforge.cli import options as o
from lbforge.cli.output import reporting


def up(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    max_unavailable: o.MaxUnavailable = None,
    max_controlplane: o.MaxControlPlane = None,
    max_worker: o.MaxWorker = None,
    drain: o.DrainOption = None,
    disable_port_check: o.DisablePortCheck = False,
    update_only: o.UpdateOnly = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask before removals or an outage.")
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
    yes: o.YesToOutage = False,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
    bundle: o.BundleOption = None,
) -> None:
    """Roll the cluster to the file's versions and settings."""
    limits = (max_unavailable, max_controlplane, max_worker, drain)
    _converge("upgrade", config, output, limits, accept, strict, yes=yes, bundle=bundle)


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
    yes: o.YesToOutage = False,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """Restart processes in a rollout."""
    limits = (max_unavailable, max_controlplane, max_worker, drain)
    _converge("restart", config, output, limits, accept, strict, yes=yes, only=(service, host))


def _converge(
    command: str,
    path: Path,
    output: o.Format,
    limits: tuple[o.Limit | None, o.Limit | None, o.Limit | None, bool | None],
    accept: list[str] | None,
    strict: bool,
    *,
    yes: bool,
    only: tuple[list[str] | None, list[str] | None] | None = None,
    check_ports: bool = True,
    workers_only: bool = False,
    bundle: Path | None = None,
    certificates: tuple[bool, Path | None] = (False, None),
) -> None:
    with reporting(output) as out:
        from lbforge.cli import consent, inputs
        from lbforge.cli.reports.outcome import outcome_report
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
            allow_erasures=consent.to_erasures(out, yes),
            allow_outages=consent.to_outages(out, yes),
            workers_only=workers_only,
            certificates=inputs.certificates(config, *certificates),
        )
        out.result(*outcome_report(converge(config, request, out.progress)))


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
        from lbforge.cli import consent, inputs
        from lbforge.commands.remove import remove_cluster
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        if not force:
            consent.require_for_removal(out, loaded)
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


def register(app: typer.Typer) -> None:
    for command in (up, upgrade, restart, remove):
        app.command()(command)
