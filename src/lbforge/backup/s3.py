"""The four S3 requests that snapshots need, signed with Signature Version 4.

awscrt signs them. This runs in the agent's image, to which botocore would add 100 MB.
"""

import base64
import hashlib
import http.client
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO
from urllib.parse import quote, unquote, urlsplit
from xml.etree import ElementTree

from lbforge.backup.archive import CHUNK, chunks_of
from lbforge.backup.names import SUFFIX, Entry
from lbforge.errors import LbforgeError

SILENCE_SECONDS = 60
MOST_PAGES = 1000


@dataclass(frozen=True)
class Bucket:
    url: str
    name: str
    folder: str
    region: str
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    ca: str | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)
    """An http:// URL, which may hold a login."""

    def __str__(self) -> str:
        return f"s3://{self.name}/{self._prefix}"

    @property
    def _prefix(self) -> str:
        return f"{self.folder}/" if self.folder else ""

    def entries(self) -> list[Entry]:
        found, query = [], {"list-type": "2", "prefix": self._prefix, "delimiter": "/"}
        for _ in range(MOST_PAGES):
            with self._request("list", "GET", "", query) as response:
                page = ElementTree.fromstring(response.read())
                for item in page.iterfind("{*}Contents"):
                    file = item.findtext("{*}Key", "").removeprefix(self._prefix)
                    created = datetime.fromisoformat(item.findtext("{*}LastModified", ""))
                    size = int(item.findtext("{*}Size", ""))
                    found.append(Entry(file, int(created.timestamp()), size))
            if page.findtext("{*}IsTruncated") != "true":
                return [entry for entry in found if entry.file.endswith(SUFFIX)]
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")
        raise LbforgeError(f"cannot list {self}: it has over {MOST_PAGES} pages of objects")

    def upload(self, file: str, source: IO[bytes]) -> None:
        with self._request("write", "PUT", file, {}, source):
            pass

    def download(self, file: str) -> Iterator[bytes]:
        with self._request("read", "GET", file, {}) as response:
            yield from chunks_of(response)

    def delete(self, file: str) -> None:
        with self._request("delete", "DELETE", file, {}):
            pass

    @contextmanager
    def _request(
        self,
        action: str,
        method: str,
        file: str,
        query: Mapping[str, str],
        body: IO[bytes] | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        failure = f"cannot {action} {self}{file} at {self.url}" + " through the proxy" * bool(
            self.proxy
        )
        path = quote(f"/{self.name}/{self._prefix}{file}" if file else f"/{self.name}")
        parameters = "&".join(f"{k}={quote(v, safe='')}" for k, v in sorted(query.items()))
        target = f"{path}?{parameters}".rstrip("?")
        try:
            digest, size = _measure(body)
            headers = self.signed_headers(method, target, digest, datetime.now(UTC))
            if body:
                headers["content-length"] = str(size)
            if self.proxy and self.url.startswith("http:"):
                # Proxies seldom tunnel to a port of plain HTTP, but they forward its requests.
                target, headers = self.url + target, headers | _proxy_login(self.proxy)
            with closing(self._connection()) as connection:
                connection.connect()
                # A server that refuses an upload may hang up before its end, having said why.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    connection.request(method, target, body, headers)
                response = connection.getresponse()
                if response.status not in (200, 204):
                    raise LbforgeError(f"{failure}: {_refusal(response)}")
                yield response
        except (OSError, ValueError, http.client.HTTPException, ElementTree.ParseError) as error:
            raise LbforgeError(f"{failure}: {error}") from None

    def signed_headers(
        self, method: str, target: str, digest: str, now: datetime
    ) -> dict[str, str]:
        """`target` is the encoded path and query, and `digest` the body's SHA-256."""
        # Here, so that only a process that uses a bucket holds it in memory.
        from awscrt import auth
        from awscrt.http import HttpHeaders, HttpRequest

        config = auth.AwsSigningConfig(
            credentials_provider=auth.AwsCredentialsProvider.new_static(
                self.access_key, self.secret_key
            ),
            region=self.region,
            service="s3",
            date=now,
            use_double_uri_encode=False,
            should_normalize_uri_path=False,
            signed_body_value=digest,
            signed_body_header_type=auth.AwsSignedBodyHeaderType.X_AMZ_CONTENT_SHA_256,
        )
        request = HttpRequest(method, target, HttpHeaders([("Host", urlsplit(self.url).netloc)]))
        return dict(auth.aws_sign_request(request, config).result().headers)

    def _connection(self) -> http.client.HTTPConnection:
        url = urlsplit(self.url)
        first_hop = self.proxy and urlsplit(self.proxy)
        host, port = (
            (first_hop.hostname or "", first_hop.port or 80) if first_hop else (url.netloc, None)
        )
        if url.scheme == "http":
            return http.client.HTTPConnection(host, port, timeout=SILENCE_SECONDS, blocksize=CHUNK)
        tls = ssl.create_default_context(cadata=self.ca)
        # As before Python 3.13, so that hosts and workstations accept the same private CAs.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        connection = http.client.HTTPSConnection(
            host, port, timeout=SILENCE_SECONDS, blocksize=CHUNK, context=tls
        )
        if self.proxy:
            connection.set_tunnel(url.netloc, headers=_proxy_login(self.proxy))
        return connection


def _proxy_login(proxy: str) -> dict[str, str]:
    login = unquote(urlsplit(proxy).netloc.rpartition("@")[0]).encode()
    return {"proxy-authorization": f"Basic {base64.b64encode(login).decode()}"} if login else {}


def _measure(body: IO[bytes] | None) -> tuple[str, int]:
    digest, size = hashlib.sha256(), 0
    if body:
        body.seek(0)
        for chunk in chunks_of(body):
            digest.update(chunk)
            size += len(chunk)
        body.seek(0)
    return digest.hexdigest(), size


def _refusal(response: http.client.HTTPResponse) -> str:
    """Not the whole answer, which may quote the access key."""
    with suppress(ElementTree.ParseError):
        error = ElementTree.fromstring(response.read(1 << 16))
        if code := error.findtext("{*}Code"):
            return f"{code}: {error.findtext('{*}Message', '')}"
    return f"{response.status} {response.reason}"
