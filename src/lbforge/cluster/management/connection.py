"""The API server that a kubeconfig's context names, reached through the `kubernetes` package."""

import ssl
import warnings
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import urllib3
from cryptography.exceptions import UnsupportedAlgorithm
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config import load_kube_config_from_dict
from requests.utils import get_environ_proxies

from lbforge.cluster.management.credentials import Plugin, file_text, pem
from lbforge.cluster.management.kubeconfig import Context
from lbforge.errors import InputError
from lbforge.kube.client import (
    READ_SECONDS,
    WRITE_SECONDS,
    ApiUnavailableError,
    KubeApi,
    refusal_in,
)
from lbforge.kube.connections import CONNECT_TIMEOUT
from lbforge.kube.wire import Request
from lbforge.pki.certificates import KeyPair
from lbforge.pki.tls import load_key_pair
from lbforge.tracing import traced

_STATIC_CREDENTIALS = (
    "client-certificate",
    "client-certificate-data",
    "token",
    "tokenFile",
    "username",
)
_RETRY = urllib3.Retry(
    total=2,
    connect=0,
    other=0,
    allowed_methods=None,
    status_forcelist=(429, 503),
    backoff_factor=0.5,
    respect_retry_after_header=False,
    raise_on_status=False,
)
# lbforge warns of insecure-skip-tls-verify once, and urllib3 would at each request.
warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)


def connect(context: Context) -> KubeApi:
    return _Client(context)


class _Client(KubeApi):
    def __init__(self, context: Context) -> None:
        self._context = context
        # As in kubectl, a plugin is the last resort.
        has_plugin = "exec" in context.user and context.user.keys().isdisjoint(_STATIC_CREDENTIALS)
        self._plugin = Plugin(context) if has_plugin else None
        configuration = self._load()
        _choose_proxy(context, configuration)
        self._pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
        self._pool.connection_pool_kw["ssl_context"] = self._tls()

    def close(self) -> None:
        self._pool.clear()

    def _send(self, request: Request) -> tuple[int, bytes]:
        configuration = self._load()  # Each time, as token files and plugins renew their tokens.
        headers = request.headers
        if authorization := configuration.get_api_key_with_prefix("BearerToken"):
            headers["Authorization"] = authorization
        silence = READ_SECONDS if request.method == "GET" else WRITE_SECONDS
        with traced(f"Kubernetes {request}") as trace:
            try:
                response = self._pool.request(
                    request.method,
                    configuration.host + request.target,
                    body=request.payload,
                    headers=headers,
                    timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT, read=silence),
                    retries=_RETRY if request.repeatable else _RETRY.new(read=0),
                    redirect=False,
                )
            except urllib3.exceptions.HTTPError as error:
                cause = getattr(error, "reason", None) or error
                raise ApiUnavailableError(f"{request}: no answer", details=[str(cause)]) from None
            trace.outcome = response.status
        if not 200 <= response.status < 300:
            raise refusal_in(request, response.status, response.data)
        return response.status, response.data

    def _load(self) -> Configuration:
        """From a document in memory, so the package has no file to write back or leave behind."""
        cluster = self._context.cluster.entry
        cluster = {k: v for k, v in cluster.items() if not k.startswith("certificate-authority")}
        document = {
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": self._login()}],
        }
        configuration = Configuration()
        load_kube_config_from_dict(document, "it", configuration, persist_config=False)
        return configuration

    def _login(self) -> dict[str, str]:
        user = self._context.user
        if "username" in user:
            return {key: _as_latin_1(user.get(key, "")) for key in ("username", "password")}
        token = self._plugin.credential().token if self._plugin else user.get("token")
        if "tokenFile" in user:
            token = file_text(self._context, user["tokenFile"])
        if token is None:
            return {}
        # http.client would refuse it too, but quotes it.
        if not ((token := token.strip()) and token.isascii() and token.isprintable()):
            raise InputError(f"{self._context}: the token is not one line of ASCII text")
        return {"token": token}

    def _tls(self) -> ssl.SSLContext:
        context, cluster = self._context, self._context.cluster
        authority = pem(context, cluster.entry, "certificate-authority")
        if authority is not None and cluster.insecure_skip_tls_verify:
            raise InputError(f"{context}: insecure-skip-tls-verify cannot go with an authority")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Like kubectl, trust the authority as given, even if it is not a root.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        tls.check_hostname = not cluster.insecure_skip_tls_verify
        try:
            if authority is None:
                tls.load_default_certs()
            else:
                # A bundle's comments may hold any text, and `ssl` takes only ASCII.
                tls.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise InputError(f"{context}: the certificate authority is not PEM text") from None
        try:
            if pair := self._key_pair():
                load_key_pair(tls, pair)
        except (ssl.SSLError, ValueError, TypeError, UnsupportedAlgorithm):
            raise InputError(
                f"{context}: the client certificate and key cannot be used",
                hint="they must be PEM text, belong together, and have no passphrase",
            ) from None
        return tls

    def _key_pair(self) -> KeyPair | None:
        context = self._context
        certificate, key = (
            pem(context, context.user, f"client-{k}") for k in ("certificate", "key")
        )
        if issued := self._plugin and self._plugin.credential():
            certificate, key = issued.certificate, issued.key
        if bool(certificate) != bool(key):
            raise InputError(f"{context}: a client certificate and its key go together")
        return KeyPair(certificate, key) if certificate and key else None


def _choose_proxy(context: Context, configuration: Configuration) -> None:
    """By kubectl's rules. The package would also use ALL_PROXY, and a proxy for loopback."""
    configuration.proxy = configuration.no_proxy = None
    server, stated = context.cluster.server, context.cluster.proxy_url
    is_local = urlsplit(server).hostname in ("localhost", "127.0.0.1", "::1")
    if not (text := stated or (not is_local and get_environ_proxies(server).get("https"))):
        return
    with suppress(ValueError):
        proxy = urllib3.util.parse_url(text if "://" in text else f"http://{text}")
        if proxy.scheme == "http" and proxy.host and proxy.port != 0:
            configuration.proxy = f"http://{proxy.netloc}"
            login = proxy.auth and _as_latin_1(unquote(proxy.auth))
            configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)
            return
    source = "proxy-url" if stated else "HTTPS_PROXY"
    raise InputError(f"{context}: {source} is not an http:// proxy, the only kind supported")


def _as_latin_1(login: str) -> str:
    """urllib3 sends a login in Latin-1, and Go's servers compare its bytes with UTF-8."""
    return login.encode().decode("latin-1")
