"""RKE's S3 flags, laid over the cluster file's bucket."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lbforge.cli.options import text_option
from lbforge.errors import InputError

if TYPE_CHECKING:
    from lbforge.backup.s3.bucket import Bucket
    from lbforge.config.model import ClusterConfig

_FLAGS = {
    "endpoint": "--s3-endpoint",
    "custom_ca": "--s3-endpoint-ca",
    "session_token": "AWS_SESSION_TOKEN",
}


@dataclass(frozen=True, repr=False)
class S3Flags:
    s3: Annotated[
        bool, typer.Option("--s3", help="Use the file's bucket, or that of these flags.")
    ] = False
    endpoint: Annotated[
        str | None, text_option("--s3-endpoint", "HOST", "Default: s3.amazonaws.com.")
    ] = None
    custom_ca: Annotated[
        Path | None, text_option("--s3-endpoint-ca", "FILE", "The S3 server's CA.")
    ] = None
    bucket_name: Annotated[str | None, text_option("--bucket-name", "NAME", "The bucket.")] = None
    folder: Annotated[
        str | None, text_option("--folder", "PATH", "A prefix within the bucket.")
    ] = None
    region: Annotated[str | None, text_option("--region", "REGION", "Default: us-east-1.")] = None
    access_key: Annotated[
        str | None, text_option("--access-key", "ID", "Or set AWS_ACCESS_KEY_ID.")
    ] = None
    secret_key: Annotated[
        str | None, text_option("--secret-key", "KEY", "Safer: set AWS_SECRET_ACCESS_KEY.")
    ] = None

    def bucket(self, config: "ClusterConfig") -> "Bucket | None":
        """The file's, unless `--s3` lays the flags over it."""
        from pydantic import ValidationError

        from lbforge.config.parse.text import read_text
        from lbforge.config.sections.services.backup import AWS_VARIABLES, KEY, S3BackupConfig
        from lbforge.services.backup import bucket_of

        given = {key: value for key, value in asdict(self).items() if value is not None}
        in_file = config.services.etcd.backup_config.s3backupconfig
        if not given.pop("s3"):
            if given:
                raise InputError(f"{_flag(next(iter(given)))} has no effect without --s3")
            return bucket_of(in_file) if in_file else None
        if self.custom_ca:
            given["custom_ca"] = read_text(self.custom_ca, 1 << 20)
        settings = {key: value for key, value in in_file or () if value is not None}
        if given.keys() & AWS_VARIABLES.keys():
            settings.pop("session_token", None)  # It belongs to the file's keys.
        settings |= given
        ambient = {
            key: os.environ[name] for key, name in AWS_VARIABLES.items() if os.environ.get(name)
        }
        if "secret_key" in settings:
            ambient.pop("session_token", None)
        try:
            return bucket_of(S3BackupConfig(**ambient | settings))
        except ValidationError as failure:
            faults = (
                "".join(f"{_flag(str(key))}: " for key in e["loc"][:1])
                + (str(e["ctx"]["error"]) if "ctx" in e else "is required")
                for e in failure.errors()
            )
            raise InputError(
                "--s3 needs a bucket:", details=faults, hint=f"or set {KEY}.s3backupconfig"
            ) from None


NO_S3 = S3Flags()


def _flag(key: str) -> str:
    return _FLAGS.get(key, f"--{key.replace('_', '-')}")
