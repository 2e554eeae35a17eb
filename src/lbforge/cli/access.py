"""`lbforge access`. The JSON fields are a contract."""

import re
from typing import Annotated

import typer

from lbforge.cli import options as o
from lbforge.cli.output import reporting
from lbforge.cli.reports.text import moment, table
from lbforge.errors import InputError

Name = Annotated[str, typer.Argument(metavar="NAME", help="A person or a pipeline, such as alice.")]


def grant(
    name: Name,
    role: Annotated[
        str, typer.Option("--role", metavar="ROLE", help="A ClusterRole, such as view or edit.")
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NS", help="Only in this namespace.")
    ] = None,
    ttl: Annotated[
        str, typer.Option("--ttl", metavar="TIME", help="How long it lasts, in d, h or m.")
    ] = "30d",
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """Print a kubeconfig with an identity of its own, bound to a ClusterRole."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.cluster.kubeconfig import as_yaml
        from lbforge.commands.access import grant_access
        from lbforge.config.loader import load_config
        from lbforge.config.sections.certificates import Lifetime
        from lbforge.pki.admissions import ADMIN

        if name == ADMIN:
            raise InputError(f"{ADMIN} is the kubeconfig that `up` writes; choose another name")
        if not re.fullmatch(r"[A-Za-z0-9][\w.@+-]{0,63}", name, re.ASCII):
            raise InputError("NAME takes up to 64 letters, digits and the characters . _ @ + -")
        # As from a variable that is not set. It must not come to mean the whole cluster.
        for flag, value in (("--role", role), ("--namespace", namespace)):
            if value is not None and not value.strip(". "):
                raise InputError(f"{flag} needs a name")
        try:
            lifetime = Lifetime.parse(ttl)
        except ValueError as error:
            raise InputError(f"--ttl: {error}") from None
        loaded = load_config(config)
        transport = inputs.transport(loaded, trust)
        made, document = grant_access(
            loaded, transport, out.progress, name, role, namespace, lifetime
        )
        out.progress.note(f"{name} has the role {role} until {moment(made.expires)}")
        out.result(document, as_yaml(document).rstrip())


def list_access(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """Show the kubeconfigs that work. Asks no host."""
    with reporting(output) as out:
        from lbforge.cluster.connection import existing_state
        from lbforge.cluster.kubeconfig import admin_pair, working_grants
        from lbforge.config.loader import load_config
        from lbforge.pki.admissions import ADMIN
        from lbforge.pki.certificates import expiry_of
        from lbforge.services.api.access import user_of

        state = existing_state(load_config(config))
        rows: list[tuple[str, str, str | None, str, str]] = []
        if pair := admin_pair(state):
            end = moment(expiry_of(pair.certificate))
            rows.append((ADMIN, "cluster-admin", None, end, state.admissions.admins[-1]))
        for each in working_grants(state):
            rows.append((each.name, each.role, each.namespace, moment(each.expires), user_of(each)))
        fields = ("name", "role", "namespace", "expires", "user")
        lines = [tuple(map(str.upper, fields)), *(tuple(c or "(all)" for c in row) for row in rows)]
        out.result({"access": [dict(zip(fields, row, strict=True)) for row in rows]}, table(lines))


def revoke(
    name: Name,
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    trust: o.Trust = o.TRUST,
) -> None:
    """End every kubeconfig of that name. For `admin`, which `up` writes, write a new one."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.commands.access import revoke_access
        from lbforge.config.loader import load_config
        from lbforge.pki.admissions import ADMIN
        from lbforge.pki.rotation import NEW_REQUESTS

        loaded = load_config(config)
        path = revoke_access(loaded, inputs.transport(loaded, trust), out.progress, name)
        text = f"Revoked {name}."
        if name == ADMIN:
            text += f" Wrote a new {path}." if path else f" For a new kubeconfig, {NEW_REQUESTS}."
        out.result({"revoked": name, "kubeconfig": path and str(path)}, text)


def register(app: typer.Typer) -> None:
    access = o.command_group("Hand out kubeconfigs, and end them.")
    access.command()(grant)
    access.command("list")(list_access)
    access.command()(revoke)
    app.add_typer(access, name="access")
