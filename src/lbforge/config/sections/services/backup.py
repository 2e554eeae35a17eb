"""`services.etcd.backup_config`."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.fields import BlankIsUnset
from lbforge.config.parse.invalid import unless_invalid
from lbforge.config.parse.problems import Problems
from lbforge.config.parse.section import BLANK_IS_A_VALUE, Section

KEY = "services.etcd.backup_config"
AMAZON = "https://s3.amazonaws.com"
AWS_VARIABLES = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}
NOBODY = "none"
_REGION = r"(?!\d+$)[^\W_]([a-zA-Z0-9-]{0,61}[^\W_])?"  # botocore takes only a host name's label.
ENCRYPTION_CHOICES = (
    "encrypt_to: age1...  # the public key that `age-keygen -o backup.key` prints",
    f"encrypt_to: {NOBODY}     # whoever reads the bucket gets every key of the cluster",
)


def _not_blank(value: object) -> object:
    if not (value and str(value).strip()):
        raise ValueError("is blank; name your S3 server, or write s3.amazonaws.com for Amazon's")
    return value


def _endpoint(text: str) -> str:
    url = urlsplit(values.url(text if "://" in text else f"https://{text}"))
    if "@" in url.netloc or url.path.strip("/") or url.query or url.fragment:
        raise ValueError("expected HOST[:PORT], with no login, bucket or path")
    if "_" in url.netloc:
        raise ValueError("the S3 client takes no _ in a host's name; give an alias or its address")
    return f"{url.scheme}://{url.netloc.lower()}"


def _word(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


def _credential(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[ -~]+", secret.get_secret_value()):
        raise ValueError("expected one line of ASCII")
    return secret


def _folder(text: str) -> str:
    folder = text.strip("/")
    if not folder.isprintable() or (folder and {"", ".", ".."} & set(folder.split("/"))):
        raise ValueError("expected a path such as clusters/prod")
    return folder


def _recipient(text: str) -> str:
    import pyrage

    if text.lower() == NOBODY:
        return NOBODY
    if "SECRET" in text.upper():
        raise ValueError("this is a secret key; give its public key, which starts with age1")
    try:
        return str(pyrage.x25519.Recipient.from_str(text))
    except pyrage.RecipientError:
        raise ValueError(
            f"expected a public key from age-keygen, which starts with age1, or {NOBODY}"
        ) from None


def _keys_or_nobody(recipients: tuple[str, ...]) -> tuple[str, ...]:
    if NOBODY in recipients and len(recipients) > 1:
        raise ValueError(f"expected either public keys or {NOBODY}")
    return recipients


_Credential = Annotated[SecretStr, AfterValidator(_credential)]
_Recipient = Annotated[str, AfterValidator(_recipient)]


class S3BackupConfig(Section):
    endpoint: Annotated[
        str, BLANK_IS_A_VALUE, BeforeValidator(_not_blank), AfterValidator(_endpoint)
    ] = AMAZON
    """The S3 server, as `HOST[:PORT]`. It is HTTPS unless it starts with `http://`."""
    bucket_name: Annotated[str, _word(r"\w[\w.-]*", "a bucket's name")]
    """A bucket that exists."""
    folder: Annotated[str, AfterValidator(_folder)] = ""
    """A prefix within the bucket."""
    region: Annotated[str, _word(_REGION, "a region such as eu-west-1")] = "us-east-1"
    """The bucket's region, unless the endpoint is one of Amazon's that names it."""
    access_key: _Credential | None = None
    """The access key's id, which the etcd hosts get. Default: their [instance roles](s3.md)."""
    secret_key: _Credential | None = None
    """The secret access key. The etcd hosts get it."""
    session_token: _Credential | None = None
    """The token of temporary keys. The etcd hosts get it."""
    custom_ca: f.CustomCa | None = None
    """The server's certificate authority, inline. Default: the usual public ones."""

    def check(self) -> None:
        given = {self.access_key is not None, self.secret_key is not None}
        if False in given and (True in given or self.session_token):
            raise ValueError("give both access_key and secret_key, or no key for an instance role")


class BackupConfig(Section):
    enabled: bool = True
    """Take [recurring snapshots](backups.md) on every etcd host."""
    interval_hours: Annotated[float, Field(ge=0.001, le=8760), f.ZeroIsUnset] = 12
    """Hours between them. It may be a fraction."""
    retention: Annotated[int, Field(ge=1), f.ZeroIsUnset] = 6
    """How many of them to keep, on each host and in S3."""
    timeout: Annotated[int, Field(ge=1, le=86400), f.ZeroIsUnset] = 600
    """Seconds that taking any snapshot may last."""
    encrypt_to: Annotated[tuple[_Recipient, ...], f.OneOrMore, AfterValidator(_keys_or_nobody)] = ()
    """age public keys to encrypt every snapshot to, or `none`. Required with a bucket."""
    s3backupconfig: Annotated[S3BackupConfig | None, BlankIsUnset] = None
    """A bucket that also gets the recurring snapshots, and those of `snapshot-save`."""

    @property
    def recipients(self) -> list[str]:
        return [key for key in self.encrypt_to if key != NOBODY]

    @property
    def may_upload(self) -> bool:
        """A snapshot holds every key, so it goes out in the clear only if the file says so."""
        return bool(self.encrypt_to)


@unless_invalid()
def check_backup(settings: BackupConfig, problems: Problems) -> None:
    """Not an error: listing a bucket, or looking at the cluster, needs no decision."""
    if settings.s3backupconfig and not settings.may_upload:
        problems.warn(
            (*KEY.split("."), "s3backupconfig"),
            "snapshots hold every key of the cluster, so lbforge refuses to send them there "
            f"until backup_config has `encrypt_to: age1...` or `encrypt_to: {NOBODY}`",
        )
