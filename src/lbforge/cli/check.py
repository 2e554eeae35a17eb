"""`check`."""

import typer

from lbforge.cli import options as o
from lbforge.cli.output import reporting


def check(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """Run a pod on every node, and try what workloads need. Exits with 1 if anything fails."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.cli.reports.check import check_report
        from lbforge.commands.check.run import check_cluster
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        findings = check_cluster(loaded, inputs.transport(loaded, trust), out.progress)
        out.result(*check_report(findings))
    raise typer.Exit(0 if all(finding.passed for finding in findings) else 1)


def register(app: typer.Typer) -> None:
    app.command()(check)
