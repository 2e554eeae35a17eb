"""Connections for botocore, whose own know neither the system's trust store nor a CA in memory."""

import ssl
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import urllib3
from botocore.awsrequest import AWSHTTPConnectionPool, AWSHTTPSConnectionPool, AWSResponse
from botocore.exceptions import HTTPClientError

from lbforge.backup.s3.server import Server

_TIMEOUT = urllib3.Timeout(connect=10, read=60)


class Transport:
    def __init__(self, server: Server) -> None:
        tls = ssl.create_default_context(cadata=server.ca)
        # Python 3.13 changed both defaults, and hosts and workstations must accept the same CAs.
        tls.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
        self._pools = urllib3.PoolManager(ssl_context=tls)
        if server.proxy:
            login, _, address = urlsplit(server.proxy).netloc.rpartition("@")
            # urllib3 encodes it as Latin-1, so this passes its UTF-8 through.
            headers = urllib3.make_headers(
                proxy_basic_auth=unquote(login, "latin-1") if login else None
            )
            self._pools = urllib3.ProxyManager(
                f"http://{address}", proxy_headers=headers, ssl_context=tls
            )
        # These wait for `100 Continue`, so a refusal is heard before the server hangs up.
        self._pools.pool_classes_by_scheme = {
            "http": AWSHTTPConnectionPool,
            "https": AWSHTTPSConnectionPool,
        }

    def send(self, request: Any, **_: object) -> AWSResponse:
        try:
            raw = self._pools.urlopen(
                request.method,
                request.url,
                body=request.body,
                headers=request.headers,
                timeout=_TIMEOUT,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            response = AWSResponse(request.url, raw.status, cast("Any", raw.headers), raw)
            if not request.stream_output:
                response.content  # noqa: B018 - read now, while a failure can still be retried
        except urllib3.exceptions.HTTPError as error:
            raise HTTPClientError(error=error) from error
        return response

    def close(self) -> None:
        self._pools.clear()
