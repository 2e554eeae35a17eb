"""What the `kubernetes` package's loader must not be given: keys and exec plugins.

It would write each embedded or issued key to a temporary file, which a kill leaves behind, and
would go on with no credential after a plugin has failed.
"""

import base64
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode
from pydantic import AliasPath, AwareDatetime, BaseModel, Field, ValidationError
from pydantic.alias_generators import to_camel

from lbforge.cluster.management.kubeconfig import MAX_BYTES, Context, faults_in
from lbforge.config.parse.text import read_text
from lbforge.errors import InputError, LbforgeError

# Long enough for a login in a browser.
PLUGIN_SECONDS = 300
_RENEW_AHEAD = timedelta(seconds=10)
_EXTENSION = "client.authentication.k8s.io/exec"


def pem(context: Context, entry: dict[str, Any], key: str) -> str | None:
    """As in kubectl, what is embedded wins over a file."""
    if data := entry.get(f"{key}-data"):
        try:
            return base64.b64decode("".join(data.split()), validate=True).decode()
        except ValueError:
            raise InputError(f"{context}: {key}-data: expected PEM text in base64") from None
    return file_text(context, entry[key]) if key in entry else None


def file_text(context: Context, name: str) -> str:
    return read_text(context.path.parent / Path(name).expanduser(), MAX_BYTES)


class _Variable(BaseModel):
    name: str
    value: str = ""


class _ExecSettings(BaseModel, alias_generator=to_camel):
    api_version: str
    command: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


def _status(key: str) -> Any:
    return Field(None, validation_alias=AliasPath("status", key), repr=False)


class ExecCredential(BaseModel):
    token: str | None = _status("token")
    certificate: str | None = _status("clientCertificateData")
    key: str | None = _status("clientKeyData")
    expires: AwareDatetime | None = _status("expirationTimestamp")


class Plugin(ExecProvider):  # type: ignore[misc]
    def __init__(self, context: Context) -> None:
        self._context = context
        self._issued: ExecCredential | None = None
        try:
            self._settings = _ExecSettings.model_validate(context.user["exec"])
        except ValidationError as error:
            raise InputError(f"{context}: exec cannot be used", details=faults_in(error)) from None
        super().__init__(ConfigNode("exec", self._settings.model_dump(by_alias=True)), cwd=None)

    def credential(self) -> ExecCredential:
        expires = self._issued and self._issued.expires
        if not self._issued or (expires and expires < datetime.now(UTC) + _RENEW_AHEAD):
            self._issued = self.run()
        return self._issued

    def run(self) -> ExecCredential:
        """The package's has no timeout, and hides a login prompt unless stdout is a terminal."""
        command, *arguments = self.args
        who = f"{self._context}: the credential plugin {command}"
        mode = self._settings.interactive_mode
        interactive = mode != "Never" and sys.stdin.isatty()
        if mode == "Always" and not interactive:
            raise InputError(f"{who} needs a terminal, and there is none")
        try:
            done = subprocess.run(
                [self._context.path.parent / command if "/" in command else command, *arguments],
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                env=self.env | {"KUBERNETES_EXEC_INFO": self._exec_info(interactive)},
                timeout=PLUGIN_SECONDS,
            )
        except (OSError, ValueError) as error:
            hint = self._settings.install_hint
            raise InputError(f"{who} cannot run: {error.args[-1]}", hint=hint) from None
        except subprocess.TimeoutExpired:
            raise LbforgeError(f"{who} did not finish in {PLUGIN_SECONDS} s") from None
        if done.returncode:
            raise LbforgeError(f"{who} failed with exit code {done.returncode}")
        try:
            issued = ExecCredential.model_validate_json(done.stdout)
        except ValidationError:
            raise LbforgeError(f"{who} did not print an ExecCredential") from None
        if not (issued.token or issued.certificate):
            raise LbforgeError(f"{who} gave neither a token nor a certificate")
        return issued

    def _exec_info(self, interactive: bool) -> str:
        spec: dict[str, Any] = {"interactive": interactive}
        if self._settings.provide_cluster_info:
            cluster = self._context.cluster
            spec["cluster"] = cluster.entry
            if authority := pem(self._context, cluster.entry, "certificate-authority"):
                data = base64.b64encode(authority.encode()).decode()
                spec["cluster"]["certificate-authority-data"] = data
            for extension in cluster.extensions:
                if extension.get("name") == _EXTENSION:
                    spec["cluster"]["config"] = extension.get("extension")
        return json.dumps({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec})
