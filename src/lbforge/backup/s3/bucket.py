"""Snapshots in a folder of an S3 bucket."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, TYPE_CHECKING

from lbforge.backup.archive import CHUNK
from lbforge.backup.names import SUFFIX, Entry
from lbforge.backup.s3.server import Server
from lbforge.errors import LbforgeError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

# One is in memory at a time. S3 takes 10,000 of them, which is ten times etcd's largest quota.
PART_BYTES = 8 << 20
MOST_PAGES = 1000
MOST_RESUMPTIONS = 4


@dataclass(frozen=True, kw_only=True)
class Bucket(Server):
    name: str
    folder: str

    def __str__(self) -> str:
        return f"s3://{self.name}/{self._prefix}"

    @property
    def _prefix(self) -> str:
        return f"{self.folder}/" if self.folder else ""

    def entries(self) -> list[Entry]:
        found = []
        with self._client("list") as client:
            paginator = client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self.name, Prefix=self._prefix, Delimiter="/")
            for number, page in enumerate(pages):
                if number == MOST_PAGES:
                    raise LbforgeError(f"cannot list {self}: it has over {number} pages of objects")
                for item in page.get("Contents", ()):
                    file = item["Key"].removeprefix(self._prefix)
                    found.append(Entry(file, int(item["LastModified"].timestamp()), item["Size"]))
        return [entry for entry in found if entry.file.endswith(SUFFIX)]

    def upload(self, file: str, source: IO[bytes]) -> None:
        key, size = self._prefix + file, source.seek(0, 2)
        source.seek(0)
        with self._client("write", file) as client:
            if size <= PART_BYTES:
                body = source.read()
                client.put_object(Bucket=self.name, Key=key, Body=body, ContentMD5=_md5(body))
                return
            self._upload_in_parts(client, key, source)
        # Of writers that were killed. Some servers list them only by the whole name.
        self.abort_uploads(file, lambda other: other == file)

    def _upload_in_parts(self, client: "S3Client", key: str, source: IO[bytes]) -> None:
        """boto3's own transfers hold many parts in memory, and cannot send Content-MD5."""
        upload = client.create_multipart_upload(Bucket=self.name, Key=key)["UploadId"]
        send = partial(client.upload_part, Bucket=self.name, Key=key, UploadId=upload)
        parts: list[CompletedPartTypeDef] = []
        try:
            for number, body in enumerate(iter(partial(source.read, PART_BYTES), b""), 1):
                sent = send(PartNumber=number, Body=body, ContentMD5=_md5(body))
                parts.append({"PartNumber": number, "ETag": sent["ETag"]})
            client.complete_multipart_upload(
                Bucket=self.name, Key=key, UploadId=upload, MultipartUpload={"Parts": parts}
            )
        except BaseException:
            with suppress(Exception):  # The first failure is the one to report.
                client.abort_multipart_upload(Bucket=self.name, Key=key, UploadId=upload)
            raise

    def abort_uploads(self, start: str, is_needless: Callable[[str], bool]) -> None:
        """Unfinished ones whose names start so, as far as the server and the keys allow."""
        with suppress(LbforgeError), self._client("clean up") as client:
            page = client.list_multipart_uploads(Bucket=self.name, Prefix=self._prefix + start)
            for upload in page.get("Uploads", ()):
                if is_needless(upload["Key"].removeprefix(self._prefix)):
                    client.abort_multipart_upload(
                        Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"]
                    )

    def download(self, file: str) -> Iterator[bytes]:
        from botocore.exceptions import BotoCoreError
        from urllib3.exceptions import HTTPError

        with self._client("read", file) as client:
            get = partial(client.get_object, Bucket=self.name, Key=self._prefix + file)
            first = reply = get()
            done = 0
            for left in range(MOST_RESUMPTIONS, -1, -1):
                try:
                    for chunk in reply["Body"].iter_chunks(CHUNK):
                        done += len(chunk)
                        yield chunk
                    return
                except (BotoCoreError, HTTPError):
                    if not left:
                        raise
                reply = get(Range=f"bytes={done}-", IfMatch=first["ETag"])

    def delete(self, file: str) -> None:
        with self._client("delete", file) as client:
            client.delete_object(Bucket=self.name, Key=self._prefix + file)

    def _client(self, action: str, file: str = "") -> AbstractContextManager["S3Client"]:
        # Here, so that only a process that uses a bucket holds botocore in memory.
        from lbforge.backup.s3.client import connected

        way = " through the proxy" if self.proxy else ""
        return connected(self, f"cannot {action} {self}{file} at {self.url}{way}")


def _md5(body: bytes) -> str:
    """The one checksum that every server takes, and Object Lock demands one."""
    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
