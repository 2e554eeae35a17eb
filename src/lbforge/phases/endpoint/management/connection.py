"""A client for the API server that a kubeconfig's context names."""

import http.client
import socket
import ssl
from dataclasses import replace
from functools import partial
from urllib.parse import SplitResult, unquote, urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from requests.utils import get_environ_proxies

from lbforge.cluster.traced_client import TracedKubeClient
from lbforge.errors import InputError
from lbforge.kube.client import KubeClient
from lbforge.kube.connections import CONNECT_TIMEOUT
from lbforge.kube.wire import Request
from lbforge.phases.endpoint.management.credentials import Credentials, basic
from lbforge.phases.endpoint.management.kubeconfig import Context, pem
from lbforge.pki.tls import load_key_pair


def connect(context: Context) -> KubeClient:
    url = urlsplit(context.cluster.server)
    host, port = url.hostname or "", url.port or 443
    credentials = Credentials(context)

    def prepare(request: Request) -> Request:
        headers = {"Host": url.netloc}
        if authorization := credentials.authorization():
            headers["Authorization"] = authorization
        # Gateways such as Rancher's serve each cluster under a path.
        return replace(request, path=url.path + request.path, headers=headers)

    return TracedKubeClient(
        [partial(_dial, host, port, _proxy(context))],
        _tls(context, credentials),
        context.cluster.tls_server_name or host,
        prepare=prepare,
    )


def _tls(context: Context, credentials: Credentials) -> ssl.SSLContext:
    cluster = context.cluster
    authority = pem(cluster.certificate_authority_data, cluster.certificate_authority)
    if authority is not None and cluster.insecure_skip_tls_verify:
        raise InputError(f"{context}: insecure-skip-tls-verify cannot go with an authority")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Like kubectl, trust the authority as given, even if it is not a root.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif authority is None:
        tls.load_default_certs()
    else:
        try:
            # A bundle's comments may hold any text, and `ssl` takes only ASCII.
            tls.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise InputError(f"{context}: the certificate authority is not PEM text") from None
    if pair := credentials.key_pair():
        try:
            load_key_pair(tls, pair)
        except (ssl.SSLError, ValueError, TypeError, UnsupportedAlgorithm):
            raise InputError(
                f"{context}: the client certificate and key cannot be used",
                hint="they must be PEM text, belong together, and have no passphrase",
            ) from None
    return tls


def _proxy(context: Context) -> SplitResult | None:
    cluster = context.cluster
    if cluster.proxy_url:
        source, text = "proxy-url", cluster.proxy_url.get_secret_value()
    elif urlsplit(cluster.server).hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    else:
        source, text = "HTTPS_PROXY", get_environ_proxies(cluster.server).get("https", "")
    if not text:
        return None
    try:
        proxy = urlsplit(text if "://" in text else f"http://{text}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass
    raise InputError(f"{context}: {source} is not an http:// proxy, the only kind supported")


def _dial(host: str, port: int, proxy: SplitResult | None) -> socket.socket:
    if proxy is None:
        return socket.create_connection((host, port), CONNECT_TIMEOUT)
    headers = {}
    if proxy.username:
        login = basic(unquote(proxy.username), unquote(proxy.password or ""))
        headers["Proxy-Authorization"] = login
    tunnel = http.client.HTTPConnection(proxy.hostname or "", proxy.port or 80, CONNECT_TIMEOUT)
    tunnel.set_tunnel(host, port, headers)
    try:
        tunnel.connect()
    except (OSError, http.client.HTTPException) as error:
        tunnel.close()
        raise OSError(f"through the proxy {proxy.hostname}: {error}") from None
    tunnelled: socket.socket = tunnel.sock
    return tunnelled
