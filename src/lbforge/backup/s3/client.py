"""botocore's S3 client, set up for any S3 server, and its failures as lbforge's."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

import urllib3
from botocore import exceptions
from botocore.config import Config
from botocore.loaders import Loader
from botocore.parsers import ResponseParserError
from botocore.session import Session

from lbforge.backup.s3.server import DeniedError, Server
from lbforge.backup.s3.transport import Transport
from lbforge.errors import LbforgeError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

ATTEMPTS = 5
LONGEST_PAUSE_SECONDS = 60
# What only S3's answer holds. botocore takes any well-formed page, or none, for a success.
_PROOFS = {
    "ListObjectsV2": rb"<(\w+:)?ListBucket\w*Result\b",
    "CreateMultipartUpload": rb"<(\w+:)?UploadId\b",
    "CompleteMultipartUpload": rb"<(\w+:)?CompleteMultipartUploadResult\b",
    **dict.fromkeys(("PutObject", "UploadPart", "DeleteObject"), rb"\A\s*\Z"),
}
# With keys of our own, a fault in the user's AWS profile is no concern of ours.
_NO_PROFILE = {
    "profile": (None, None, None, None),
    **dict.fromkeys(("config_file", "credentials_file"), (None, None, os.devnull, None)),
}
_LOADER = Loader()  # It keeps the API's description, which is slow to read.
_FAILURES = (
    *(exceptions.BotoCoreError, ResponseParserError, urllib3.exceptions.HTTPError),
    *(OSError, KeyError, ValueError),
)


class _NotS3Error(Exception):
    pass


@contextmanager
def connected(server: Server, failure: str) -> Iterator["S3Client"]:
    """An error in the block is raised with `failure` before its reason."""
    try:
        with closing(Transport(server)) as transport, closing(_client(server)) as client:
            events: Any = client.meta.events
            events.register("before-send.s3", transport.send)
            events.register("response-received.s3", _require_s3)
            events.register_first("needs-retry.s3", _pause)
            yield client
    except exceptions.ClientError as error:
        # Not the whole answer, which may quote the access key or the token.
        said, status = error.response["Error"], error.response["ResponseMetadata"]["HTTPStatusCode"]
        kind = DeniedError if 400 <= status < 500 and status != 429 else LbforgeError
        raise kind(f"{failure}: {said.get('Code') or status}: {said.get('Message', '')}") from None
    except exceptions.NoCredentialsError:
        raise LbforgeError(
            f"{failure}: there are no keys, and this machine has no instance role",
            hint="set access_key and secret_key, or for a command the AWS_ variables or profile",
        ) from None
    except _NotS3Error:
        raise LbforgeError(
            f"{failure}: the answer is not S3's, but perhaps a web page",
            hint="check that the endpoint is the S3 API's, and not a console's or a login page's",
        ) from None
    except _FAILURES as error:
        raise LbforgeError(f"{failure}: {_reason(error)}") from None


def _client(server: Server) -> "S3Client":
    # As in RKE: Alibaba's takes no bucket in the path.
    style = "virtual" if server.url.endswith(".aliyuncs.com") else "path"
    settings: dict[str, Any] = {
        "s3": {"addressing_style": style, "us_east_1_regional_endpoint": "regional"},
        "retries": {"mode": "standard", "total_max_attempts": ATTEMPTS},
        # Many servers refuse the newer checksums, or store their trailers as data.
        "request_checksum_calculation": "when_required",
        "response_checksum_validation": "when_required",
        # Only the cluster file says where snapshots go.
        "ignore_configured_endpoint_urls": True,
        "use_dualstack_endpoint": False,
        "use_fips_endpoint": False,
    }
    # Left to itself, botocore follows Amazon to the region that the bucket is really in. But
    # Debian's does not know all of Amazon's other domains.
    is_usual = server.url == f"https://s3.{server.region}.amazonaws.com"
    # A new session has new credentials, so none outlives a role's rotation.
    session = Session(_NO_PROFILE if server.access_key else None)
    session.register_component("data_loader", _LOADER)
    client = session.create_client(
        "s3",
        server.region,
        endpoint_url=None if is_usual else server.url,
        aws_access_key_id=server.access_key,
        aws_secret_access_key=server.secret_key,
        aws_session_token=server.session_token,
        config=Config(**settings),
    )
    return cast("S3Client", client)


def _require_s3(event_name: str, response_dict: dict[str, Any] | None, **_: object) -> None:
    name = event_name.rpartition(".")[2]
    if not response_dict or response_dict["status_code"] >= 300 or name not in _PROOFS:
        return
    body = response_dict["body"]
    if re.search(rb"<Error>\s*<", body):
        return  # S3 may fail after it has sent the status, and botocore knows.
    has_receipt = name not in ("PutObject", "UploadPart") or "ETag" in response_dict["headers"]
    if not (has_receipt and re.search(_PROOFS[name], body)):
        raise _NotS3Error


def _pause(response: Any, attempts: int, caught_exception: Any, **_: object) -> float | None:
    """Seconds until the next attempt, or None to leave it to botocore."""
    if isinstance(_os_error(caught_exception), ssl.SSLCertVerificationError):
        raise caught_exception  # Trying again cannot help.
    status = response[0].status_code if response else 0
    if attempts >= ATTEMPTS or (status != 429 and status < 500):
        return None
    with suppress(KeyError, urllib3.exceptions.InvalidHeader):
        asked = urllib3.Retry().parse_retry_after(response[0].headers["Retry-After"])
        return min(asked, LONGEST_PAUSE_SECONDS)
    return 2 ** (attempts - 1) if status == 429 else None


def _os_error(error: BaseException | None) -> OSError | None:
    if error is None or isinstance(error, OSError):
        return error
    return _os_error(error.__cause__ or error.__context__)


def _reason(error: BaseException) -> str:
    """Other messages may quote a header, with its token, or a whole answer."""
    if isinstance(error, exceptions.BotoCoreError) and "error" not in error.kwargs:
        return str(error)
    return str(_os_error(error) or f"the exchange went wrong ({type(error).__name__})")
