"""Reading one context of a kubeconfig that someone else wrote. No message quotes a value of it."""

import base64
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError

from lbforge.config.parse import fields as f
from lbforge.config.parse.documents import is_unquoted, keep_text, read_documents
from lbforge.config.parse.problems import key_text, quote
from lbforge.config.parse.text import read_text
from lbforge.errors import InputError

MAX_BYTES = 20_000_000
_JSON_LITERAL = r"true|false|-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?"
# Ignoring one of these would make lbforge act as someone other than kubectl does.
_UNSUPPORTED = {
    "auth-provider": "use the provider's exec plugin",
    **dict.fromkeys(("as", "as-uid", "as-groups", "as-user-extra"), "lbforge does not impersonate"),
}


def _decoded(data: SecretStr) -> SecretStr:
    try:
        text = "".join(data.get_secret_value().split())
        return SecretStr(base64.b64decode(text, validate=True).decode())
    except ValueError:
        raise ValueError("expected PEM text in base64") from None


def _https(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or "@" in parts.netloc or not url.isascii():
        raise ValueError("expected an https:// URL without a user name")
    return url.rstrip("/")


class _Unquoted(str):
    """It stays text, unless it is handed on as JSON."""


def _scalar(event: yaml.ScalarEvent) -> str | None:
    text = keep_text(event)
    return _Unquoted(text) if text and is_unquoted(event) else text


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    is_literal = isinstance(value, _Unquoted) and re.fullmatch(_JSON_LITERAL, value)
    return json.loads(value) if is_literal else value


_Pem = Annotated[SecretStr, AfterValidator(_decoded)]


class _Entry(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: name.replace("_", "-"),
        hide_input_in_errors=True,
    )


class Named(_Entry):
    name: str
    value: SecretStr = SecretStr("")
    extension: Annotated[Any, AfterValidator(_typed)] = None


class Plugin(_Entry):
    api_version: str = Field(alias="apiVersion")
    command: f.Argument
    args: tuple[SecretStr, ...] = ()
    env: tuple[Named, ...] = ()
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field(
        "IfAvailable", alias="interactiveMode"
    )


class Server(_Entry):
    server: Annotated[f.Url, AfterValidator(_https)]
    tls_server_name: f.Host | None = None
    certificate_authority: f.LocalPath | None = None
    certificate_authority_data: _Pem | None = None
    insecure_skip_tls_verify: bool = False
    proxy_url: SecretStr | None = None
    extensions: tuple[Named, ...] = ()


class User(_Entry):
    client_certificate: f.LocalPath | None = None
    client_certificate_data: _Pem | None = None
    client_key: f.LocalPath | None = None
    client_key_data: _Pem | None = None
    token: SecretStr | None = None
    token_file: f.LocalPath | None = Field(None, alias="tokenFile")
    username: str | None = None
    password: SecretStr = SecretStr("")
    exec: Plugin | None = None


class _Binding(_Entry):
    cluster: str
    user: str | None = None


@dataclass(frozen=True, repr=False)
class Context:
    path: Path
    name: str
    cluster: Server
    user: User

    def __str__(self) -> str:
        return f"{self.path}, context {quote(self.name)}"


def read_context(path: Path, name: str | None, *, last_used: str | None = None) -> Context:
    """The named context; else the one last used, while it exists; else the current one."""
    documents = read_documents(
        read_text(path, MAX_BYTES), str(path), scalar=_scalar, max_values=1_000_000
    )
    document = documents[0].value if documents else None
    if not isinstance(document, dict) or not (contexts := _by_name(document, "context")):
        raise InputError(f"{path} is not a kubeconfig: it has no contexts")
    name = name or (last_used if last_used in contexts else _text(document, "current-context"))
    if not name and len(contexts) == 1:
        (name,) = contexts
    if not name or name not in contexts:
        raise InputError(
            f"{path} has no " + (f"context named {quote(name)}" if name else "current context"),
            hint=f"set control_plane_endpoint.service.context to one of {', '.join(contexts)}",
        )
    binding = _entry(_Binding, path, document, "context", name)
    server = _entry(Server, path, document, "cluster", binding.cluster)
    user = _entry(User, path, document, "user", binding.user) if binding.user else User()
    return Context(path, name, server, user)


def pem(data: SecretStr | None, path: Path | None) -> str | None:
    """As in kubectl, what is embedded wins over a file."""
    if data:
        return data.get_secret_value()
    return read_text(path, MAX_BYTES) if path else None


def _text(mapping: dict[str, Any], key: str) -> str:
    return str(mapping.get(key) or "")


def _by_name(document: dict[str, Any], kind: str) -> dict[str, Any]:
    listed = document.get(f"{kind}s")
    entries = [e for e in listed if isinstance(e, dict)] if isinstance(listed, list) else []
    return {_text(entry, "name"): entry.get(kind) or {} for entry in entries}


def _without_blanks(value: Any) -> Any:
    """Go writes an unset field as null or "", and reads it back so."""
    if not isinstance(value, dict):
        return value
    return {key: _without_blanks(item) for key, item in value.items() if item not in (None, "")}


_Model = TypeVar("_Model", bound=_Entry)


def _entry(
    model: type[_Model], path: Path, document: dict[str, Any], kind: str, name: str
) -> _Model:
    """Only the entries in use are checked; the rest of the file is not lbforge's concern."""
    entries = _by_name(document, kind)
    if name not in entries:
        raise InputError(f"{path} has no {kind} named {quote(name)}")
    entry = _without_blanks(entries[name])
    failure = f"{path}: {kind} {quote(name)} cannot be used"
    try:
        parsed = model.model_validate(entry, context=path.parent)
    except ValidationError as error:
        faults = (
            f"{key_text(e['loc']) or kind}: {e['msg'].removeprefix('Value error, ')}"
            for e in error.errors()
        )
        raise InputError(failure, details=faults) from None
    if refused := [f"{k} is not supported; {v}" for k, v in _UNSUPPORTED.items() if entry.get(k)]:
        raise InputError(failure, details=refused)
    return parsed
