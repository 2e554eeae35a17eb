"""A kubeconfig user's credentials: certificate, token, password or exec plugin."""

import base64
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, BaseModel, Field, SecretStr, ValidationError

from lbforge.config.parse.text import read_text
from lbforge.errors import InputError, LbforgeError
from lbforge.phases.endpoint.management.kubeconfig import MAX_BYTES, Context, Plugin, pem
from lbforge.pki.certificates import KeyPair

# Long enough for a login in a browser.
PLUGIN_SECONDS = 300
_RENEW_AHEAD = timedelta(seconds=10)


class _Issued(BaseModel):
    token: SecretStr | None = None
    certificate: str | None = Field(None, alias="clientCertificateData")
    key: SecretStr | None = Field(None, alias="clientKeyData")
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class _ExecCredential(BaseModel):
    status: _Issued


class Credentials:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._issued: _Issued | None = None

    def key_pair(self) -> KeyPair | None:
        user = self._context.user
        certificate = pem(user.client_certificate_data, user.client_certificate)
        key = pem(user.client_key_data, user.client_key)
        if issued := self._from_plugin():
            certificate, key = issued.certificate, pem(issued.key, None)
        if certificate and key:
            return KeyPair(certificate, key)
        if certificate or key:
            raise InputError(f"{self._context}: a client certificate and its key go together")
        return None

    def authorization(self) -> str | None:
        """The header's value. Asked for each request, as token files and plugins renew theirs."""
        user, issued = self._context.user, self._from_plugin()
        if user.username:
            return basic(user.username, user.password.get_secret_value())
        if user.token_file:
            token = read_text(user.token_file, MAX_BYTES).strip()
        elif secret := issued.token if issued else user.token:
            token = secret.get_secret_value().strip()
        else:
            return None
        # http.client would refuse it too, but quotes it.
        if not (token and token.isascii() and token.isprintable()):
            raise InputError(f"{self._context}: the token is not one line of ASCII text")
        return f"Bearer {token}"

    def _from_plugin(self) -> _Issued | None:
        user = self._context.user
        certificate = user.client_certificate or user.client_certificate_data
        # As in kubectl, a plugin is the last resort.
        if not user.exec or certificate or user.token or user.token_file or user.username:
            return None
        expires = self._issued.expires if self._issued else None
        if not self._issued or (expires and expires < datetime.now(UTC) + _RENEW_AHEAD):
            self._issued = _run_plugin(self._context, user.exec)
        return self._issued


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _run_plugin(context: Context, plugin: Plugin) -> _Issued:
    who = f"{context}: the credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise InputError(f"{who} needs a terminal, and there is none")
    program = str(context.path.parent / plugin.command) if "/" in plugin.command else plugin.command
    environment = {
        **os.environ,
        **{variable.name: variable.value.get_secret_value() for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": _exec_info(context, plugin, interactive),
    }
    try:
        # Its standard error is the user's: that is where it asks for a login.
        done = subprocess.run(
            [program, *(argument.get_secret_value() for argument in plugin.args)],
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=environment,
            timeout=PLUGIN_SECONDS,
        )
    except OSError as error:
        raise InputError(f"{who} cannot run: {error.strerror}", hint=plugin.install_hint) from None
    except ValueError as error:
        raise InputError(f"{who} cannot run: {error}") from None
    except subprocess.TimeoutExpired:
        raise LbforgeError(f"{who} did not finish in {PLUGIN_SECONDS} s") from None
    if done.returncode:
        raise LbforgeError(f"{who} failed with exit code {done.returncode}")
    try:
        issued = _ExecCredential.model_validate_json(done.stdout).status
    except ValidationError:
        raise LbforgeError(f"{who} did not print an ExecCredential") from None
    if not (issued.token or issued.certificate):
        raise LbforgeError(f"{who} gave neither a token nor a certificate")
    return issued


def _exec_info(context: Context, plugin: Plugin, interactive: bool) -> str:
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        cluster = context.cluster
        authority = pem(cluster.certificate_authority_data, cluster.certificate_authority) or ""
        extensions = {entry.name: entry.extension for entry in cluster.extensions}
        known = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(authority.encode()).decode(),
            "proxy-url": cluster.proxy_url and cluster.proxy_url.get_secret_value(),
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in known.items() if value}
    return json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
