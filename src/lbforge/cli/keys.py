"""`lbforge cert` and `lbforge encrypt`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lbforge.cli import options as o
from lbforge.cli.output import reporting
from lbforge.errors import InputError

if TYPE_CHECKING:
    from lbforge.pki.keyring import RotationKind


def list_certificates(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """Show when the certificates expire. Asks no host."""
    with reporting(output) as out:
        from lbforge.cli.reports.certificates import certificates_report
        from lbforge.cluster.connection import existing_state, warn_of_keys
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        state = existing_state(loaded)
        warn_of_keys(state, out.progress)
        out.result(*certificates_report(loaded, state))


def generate_csr(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    cert_dir: o.CertDir = None,
    trust: o.Trust = o.TRUST,
) -> None:
    """Write keys and signing requests, for `up --custom-certs`."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.cli.reports.certificates import requests_report
        from lbforge.cluster.certificates.directory import CertDirectory
        from lbforge.commands.signing_requests import generate_requests
        from lbforge.config.loader import load_config
        from lbforge.config.paths import certificates_path

        loaded = load_config(config)
        directory = CertDirectory(cert_dir or certificates_path(loaded.path))
        transport = inputs.transport(loaded, trust)
        requests = generate_requests(loaded, transport, out.progress, directory)
        out.result(*requests_report(directory.path, requests))


def rotate_certificates(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    service: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this one's; may be repeated.")
    ] = None,
    rotate_ca: Annotated[
        bool, typer.Option("--rotate-ca", help="Replace the authorities and the token key too.")
    ] = False,
    tokens: Annotated[
        bool,
        typer.Option("--service-account-key", help="Replace only the key that signs tokens."),
    ] = False,
    limits: o.Limits = o.LIMITS,
    yes: o.YesToOutage = False,
    trust: o.Trust = o.TRUST,
) -> None:
    """Give the processes new keys and certificates, in a rollout."""
    kind: RotationKind = "authorities" if rotate_ca else "tokens" if tokens else "certificates"
    _rotate("cert rotate", kind, config, output, limits, yes, trust, service)


def rotate_key(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    max_controlplane: o.MaxControlPlane = None,
    yes: o.YesToOutage = False,
    trust: o.Trust = o.TRUST,
) -> None:
    """Replace the key that encrypts Secrets, and rewrite them all."""
    limits = o.Limits(controlplane=max_controlplane)
    _rotate("encrypt rotate-key", "encryption", config, output, limits, yes, trust)


def _rotate(
    command: str,
    kind: "RotationKind",
    path: Path,
    output: o.Format,
    limits: o.Limits,
    yes: bool,
    trust: o.Trust,
    services: list[str] | None = None,
) -> None:
    with reporting(output) as out:
        from lbforge.cli import consent, inputs
        from lbforge.cli.reports.outcome import outcome_report
        from lbforge.commands.request import Request
        from lbforge.commands.rotate import rotate
        from lbforge.config.loader import load_config

        if services and kind == "authorities":
            raise InputError("--rotate-ca replaces every certificate, so it takes no --service")
        if services and kind == "tokens":
            raise InputError("--service-account-key takes no --service")
        config, processes = load_config(path), inputs.certificate_holders(services)
        request = Request(
            command,
            inputs.transport(config, trust),
            inputs.strategy(limits),
            allow_outages=consent.to_outages(out, yes),
        )
        out.result(*outcome_report(rotate(config, request, out.progress, kind, processes)))


def register(app: typer.Typer) -> None:
    cert = o.command_group("List, request and rotate the cluster's certificates.")
    cert.command("generate-csr")(generate_csr)
    cert.command("list")(list_certificates)
    cert.command("rotate")(rotate_certificates)
    app.add_typer(cert, name="cert")
    encrypt = o.command_group("Rotate the key that encrypts Secrets.")
    encrypt.command("rotate-key")(rotate_key)
    app.add_typer(encrypt, name="encrypt")
