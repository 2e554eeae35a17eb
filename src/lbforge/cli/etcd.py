"""`lbforge etcd`: snapshots and defragmentation."""

import re
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lbforge.cli import options as o
from lbforge.cli.output import Output, reporting
from lbforge.cli.reports.text import moment, table
from lbforge.errors import InputError, RefusedError

if TYPE_CHECKING:
    from lbforge.config.model import ClusterConfig
    from lbforge.phases.restore.snapshot import Snapshot


def _text(name: str, metavar: str, summary: str) -> object:
    return typer.Option(name, metavar=metavar, help=summary, show_default=False)


S3 = Annotated[bool, typer.Option("--s3", help="Use the file's bucket, or that of these flags.")]
Endpoint = Annotated[str | None, _text("--s3-endpoint", "HOST", "Default: s3.amazonaws.com.")]
EndpointCa = Annotated[Path | None, _text("--s3-endpoint-ca", "FILE", "The S3 server's CA.")]
BucketName = Annotated[str | None, _text("--bucket-name", "NAME", "The bucket.")]
Folder = Annotated[str | None, _text("--folder", "PATH", "A prefix within the bucket.")]
Region = Annotated[str | None, _text("--region", "REGION", "Default: us-east-1.")]
AccessKey = Annotated[str | None, _text("--access-key", "ID", "Or set AWS_ACCESS_KEY_ID.")]
SecretKey = Annotated[str | None, _text("--secret-key", "KEY", "Safer: set AWS_SECRET_ACCESS_KEY.")]


def snapshot_save(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    name: Annotated[str | None, _text("--name", "NAME", "Default: snapshot-TIME.")] = None,
    file: Annotated[Path | None, _text("--file", "FILE", "Also write it here.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a snapshot or a file of that name.")
    ] = False,
    s3: S3 = False,
    endpoint: Endpoint = None,
    ca: EndpointCa = None,
    bucket_name: BucketName = None,
    folder: Folder = None,
    region: Region = None,
    access_key: AccessKey = None,
    secret_key: SecretKey = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """Save etcd's data, with the keys that it needs, on every etcd host."""
    with reporting(output) as out:
        from lbforge.backup.names import stamp
        from lbforge.cli import inputs
        from lbforge.cli.s3_flags import S3Flags
        from lbforge.commands.etcd.save import save_snapshot
        from lbforge.config.loader import load_config

        name = _new_name(f"snapshot-{stamp(time.time())}" if name is None else name)
        if file and (file.is_dir() or not file.absolute().parent.is_dir()):
            raise InputError(f"--file {file}: expected a file's name, in a directory that exists")
        loaded = load_config(config)
        flags = S3Flags(s3, endpoint, ca, bucket_name, folder, region, access_key, secret_key)
        transport = inputs.transport(loaded, accept, strict)
        bucket = flags.bucket(loaded)
        saved = save_snapshot(loaded, transport, out.progress, name, file, bucket, force=force)
        lines = [f"Saved {name}:", *(f"  {place}" for place in saved.places)]
        if not saved.encrypted:
            lines.append("It holds the cluster's keys, and is not encrypted.")
        out.result(asdict(saved), "\n".join(lines))


def _new_name(given: str) -> str:
    name = given.removesuffix(".zip")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:+-]{0,199}", name):
        raise InputError(
            f"{given!r} cannot be a snapshot's name",
            hint="use up to 200 letters, digits and _.:+-, starting with a letter or a digit",
        )
    if re.match(r"(recurring|before-rollout)-\d{8}T", name):
        raise InputError(f"lbforge deletes snapshots with names like {name}; choose another")
    return name


def snapshot_list(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    s3: S3 = False,
    endpoint: Endpoint = None,
    ca: EndpointCa = None,
    bucket_name: BucketName = None,
    folder: Folder = None,
    region: Region = None,
    access_key: AccessKey = None,
    secret_key: SecretKey = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """List the snapshots on the etcd hosts and in the bucket; with --s3, in the bucket alone."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.cli.reports.snapshots import listing
        from lbforge.cli.s3_flags import S3Flags
        from lbforge.commands.etcd.save import list_snapshots
        from lbforge.config.loader import load_config
        from lbforge.phases.snapshots.places import in_bucket

        loaded = load_config(config)
        flags = S3Flags(s3, endpoint, ca, bucket_name, folder, region, access_key, secret_key)
        bucket, transport = flags.bucket(loaded), inputs.transport(loaded, accept, strict)
        copies, gaps = (
            (in_bucket(bucket), [])
            if s3 and bucket
            else list_snapshots(loaded, transport, out.progress, bucket)
        )
        for gap in gaps:
            out.progress.warn(gap)
        documents, rows = listing(copies)
        text = table(rows) if copies else "No snapshots were found."
        out.result({"snapshots": documents, "problems": gaps}, text)
    raise typer.Exit(1 if gaps else 0)


def snapshot_restore(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    name: Annotated[str | None, _text("--name", "NAME", "On the etcd hosts, or with --s3.")] = None,
    file: Annotated[Path | None, _text("--file", "FILE", "An archive on this machine.")] = None,
    identity: Annotated[Path | None, _text("--identity", "FILE", "The age secret key.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    use_local_state: Annotated[
        bool, typer.Option("--use-local-state", help="Keep the state file's keys.")
    ] = False,
    keep_access: Annotated[
        bool,
        typer.Option("--keep-access", help="With no state at hand, let old kubeconfigs work on."),
    ] = False,
    disable_port_check: o.DisablePortCheck = False,
    custom_certs: o.CustomCerts = False,
    cert_dir: o.CertDir = None,
    s3: S3 = False,
    endpoint: Endpoint = None,
    ca: EndpointCa = None,
    bucket_name: BucketName = None,
    folder: Folder = None,
    region: Region = None,
    access_key: AccessKey = None,
    secret_key: SecretKey = None,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
    bundle: o.BundleOption = None,
) -> None:
    """Take the cluster back to a snapshot, on the hosts that the file lists."""
    with reporting(output) as out:
        from lbforge.cli import inputs
        from lbforge.cli.s3_flags import S3Flags
        from lbforge.commands.etcd.opening import Source, read_identities
        from lbforge.commands.etcd.restore import restore_snapshot
        from lbforge.config.loader import load_config

        if bool(name) == bool(file) or (file and s3):
            raise InputError("give either --name, with or without --s3, or --file")
        if file and not file.is_file():
            raise InputError(f"--file {file}: there is no such file")
        loaded = load_config(config)
        flags = S3Flags(s3, endpoint, ca, bucket_name, folder, region, access_key, secret_key)
        bucket, keys = flags.bucket(loaded), read_identities(identity) if identity else ()
        if not (yes or sys.stdin.isatty()):
            raise RefusedError("there is no terminal to ask on", hint="pass --yes to restore")
        done = restore_snapshot(
            inputs.bundled(loaded, bundle, "restore", out.progress),
            inputs.transport(loaded, accept, strict),
            out.progress,
            Source(file.name if file else str(name), file, bucket if s3 else None, keys),
            lambda snapshot, dropped: None if yes else _ask(out, loaded, snapshot, dropped),
            use_local_state=use_local_state,
            keep_access=keep_access,
            check_ports=not disable_port_check,
            certificates=inputs.certificates(loaded, custom_certs, cert_dir),
        )
        created = moment(done.created) if done.created else None
        out.result(
            asdict(done) | {"created": created, "kubeconfig": str(done.kubeconfig)},
            f"Restored {done.name}. Any data that it replaced is on the etcd hosts, "
            f"in {done.old_data}.\nkubeconfig: {done.kubeconfig}",
        )


def _ask(out: Output, config: "ClusterConfig", snapshot: "Snapshot", dropped: list[str]) -> None:
    from lbforge.cli.reports.snapshots import age

    taken = snapshot.created
    when = f", taken {age(taken)} ago at {moment(taken)}" if taken else ""
    leaving = f" {', '.join(dropped)} will no longer be part of it." if dropped else ""
    if not out.agrees(
        f"Take cluster {config.cluster_name!r} back to {snapshot.name}{when}?\n"
        f"Its API stops meanwhile, and every later change is undone.{leaving}"
    ):
        raise RefusedError("nothing was restored")


def defrag(
    config: o.ConfigOption = o.DEFAULT_CONFIG,
    output: o.OutputOption = o.Format.TEXT,
    yes: o.YesToOutage = False,
    accept: o.AcceptHostKey = None,
    strict: o.StrictHostKeys = False,
) -> None:
    """Shrink etcd's files a member at a time, and lift the alarm of a full database."""
    with reporting(output) as out:
        from lbforge.cli import consent, inputs
        from lbforge.cli.reports.snapshots import megabytes
        from lbforge.commands.etcd.defrag import defragment
        from lbforge.config.loader import load_config

        loaded = load_config(config)
        transport = inputs.transport(loaded, accept, strict)
        done = defragment(loaded, transport, out.progress, consent.to_outages(out, yes))
        rows = [(m.host, megabytes(m.bytes_before), megabytes(m.bytes_after)) for m in done]
        out.result(
            {"members": list(map(asdict, done))}, table([("HOST", "BEFORE", "AFTER"), *rows])
        )


def register(app: typer.Typer) -> None:
    group = o.command_group("Save, list and restore snapshots, and defragment.")
    for command in (snapshot_save, snapshot_list, snapshot_restore, defrag):
        group.command()(command)
    app.add_typer(group, name="etcd")
