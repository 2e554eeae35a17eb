"""Commands for finding a fault."""

import os
import re
import sys
import time
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from lbforge.cli import completion
from lbforge.cli import options as o
from lbforge.cli.display import printable
from lbforge.cli.output import reporting
from lbforge.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def logs(
    host: o.HostArgument,
    service: Annotated[
        str,
        typer.Argument(
            metavar="SERVICE", help="Such as kubelet.", autocompletion=completion.services
        ),
    ],
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until Ctrl-C, or until it stops.")
    ] = False,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", metavar="N", min=0, help="Only the last N lines.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Such as 10m, 1h30m or 2026-01-31T08:00Z.")
    ] = None,
    timestamps: Annotated[
        bool, typer.Option("--timestamps", "-t", help="Begin each line with its time.")
    ] = False,
    trust: o.Trust = o.TRUST,
) -> None:
    """Show what a process on a host has logged."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.logs import read_log
        from lbforge.config.loader import load_config
        from lbforge.hosts.docker.logs import LogQuery

        if follow and output is o.Format.JSON:
            raise InputError("--follow has no end, so it cannot give one JSON document")
        moment, within = parse_since(since) if since is not None else (None, None)
        loaded = load_config(config)
        name, process = inputs.host_name(loaded, host), inputs.process_name(service)
        query = LogQuery(follow, tail, moment, timestamps)
        transport = inputs.transport(loaded, trust)
        batches = read_log(loaded, transport, name, process, query, within)
        if output is o.Format.JSON:
            lines = [line for batch in batches for line in batch]
            out.result({"host": name, "service": process, "lines": lines}, "")
            return
        try:
            with closing(batches):  # Or its SSH session would be closed in a half-gone Python.
                for batch in batches:
                    print(printable("\n".join(batch).expandtabs()), flush=True)
        except KeyboardInterrupt:
            raise typer.Exit(0 if follow else 1) from None
        except BrokenPipeError:
            # Or Python would complain when it flushes stdout at the exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            if follow:
                out.progress.note(f"{name}: {process} has stopped")


def parse_since(text: str) -> tuple[float | None, timedelta | None]:
    """A moment, or how long ago."""
    if re.fullmatch(r"([0-9]{1,8}[smhd]){1,4}", text):
        parts = re.findall(r"([0-9]+)(.)", text)
        return None, timedelta(seconds=sum(int(n) * _SECONDS[unit] for n, unit in parts))
    try:
        return datetime.fromisoformat(text).timestamp(), None
    except (ValueError, OverflowError, OSError):
        hint = "give a duration such as 10m or 1h30m, or a time such as 2026-01-31T08:00Z"
        raise InputError(f"--since cannot be {text!r}", hint=hint) from None


def support_bundle(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Default: lbforge-support-TIME.tar.gz."),
    ] = None,
    tail: Annotated[int, typer.Option(metavar="N", min=0, help="Lines of each log.")] = 1000,
    trust: o.Trust = o.TRUST,
) -> None:
    """Pack settings, status and logs, without secrets, for someone to look at."""
    with reporting(output) as out:
        from lbforge.backup.names import stamp
        from lbforge.cli import inputs
        from lbforge.cli.reports.plan import plan_report
        from lbforge.cli.reports.status import status_report
        from lbforge.commands.support.collect import Reports, write_bundle
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        path = file or Path(f"lbforge-support-{stamp(time.time())}.tar.gz")
        reports = Reports(lambda s: status_report(s)[0], lambda p: plan_report(p)[0])
        transport = inputs.transport(loaded, trust)
        bundle = write_bundle(loaded, transport, out.progress, path, tail, reports)
        missing = [{"part": part, "reason": why} for part, why in sorted(bundle.missing.items())]
        for gap in missing:
            out.progress.warn(f"the bundle lacks {gap['part']}: {gap['reason']}")
        out.result(
            {"file": str(path), "files": sorted(bundle.files), "missing": missing},
            f"Wrote {path}. It names hosts, addresses and workloads: read it before you share it.",
        )


def register(app: typer.Typer) -> None:
    for command in (logs, support_bundle):
        app.command()(command)
