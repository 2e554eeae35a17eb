"""Choosing one context of a kubeconfig that someone else wrote. No message quotes a value of it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from lbforge.config.parse import fields as f
from lbforge.config.parse.documents import read_documents, typed
from lbforge.config.parse.problems import key_text, quote
from lbforge.config.parse.text import read_text
from lbforge.errors import InputError

MAX_BYTES = 20_000_000
_TEXT_KEYS = (
    r"(certificate-authority|client-(certificate|key))(-data)?|token(File)?|username|password"
)
# Ignoring one of these would make lbforge act as someone other than kubectl does.
_UNSUPPORTED = {
    "auth-provider": "use the provider's exec plugin",
    **dict.fromkeys(("as", "as-uid", "as-groups", "as-user-extra"), "lbforge does not impersonate"),
}


def _https(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or "@" in parts.netloc or not url.isascii():
        raise ValueError("expected an https:// URL without a user name")
    return url.rstrip("/")


class Cluster(BaseModel, frozen=True, extra="allow", hide_input_in_errors=True):
    server: Annotated[f.Url, AfterValidator(_https)]
    tls_server_name: f.Host | None = Field(None, alias="tls-server-name")
    insecure_skip_tls_verify: bool = Field(False, alias="insecure-skip-tls-verify")
    proxy_url: str | None = Field(None, alias="proxy-url", repr=False)
    extensions: Annotated[list[dict[str, Any]], AfterValidator(typed)] = Field([], exclude=True)

    @property
    def entry(self) -> dict[str, Any]:
        """In the file's own form, without the extensions."""
        return self.model_dump(by_alias=True, exclude_none=True)


@dataclass(frozen=True, repr=False)
class Context:
    path: Path
    name: str
    cluster: Cluster
    user: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.path}, context {quote(self.name)}"


def read_context(path: Path, name: str | None, *, last_used: str | None = None) -> Context:
    """The named context; else the one last used, while it exists; else the current one."""
    documents = read_documents(read_text(path, MAX_BYTES), str(path), max_values=1_000_000)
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
    binding = _entry(path, document, "context", name)
    cluster, user = _text(binding, "cluster"), _text(binding, "user")
    try:
        parsed = Cluster.model_validate(_entry(path, document, "cluster", cluster))
    except ValidationError as error:
        failure = f"{path}: cluster {quote(cluster)} cannot be used"
        raise InputError(failure, details=faults_in(error)) from None
    return Context(path, name, parsed, _entry(path, document, "user", user) if user else {})


def faults_in(error: ValidationError) -> list[str]:
    return [
        f"{key_text(e['loc'])}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors()
    ]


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


def _entry(path: Path, document: dict[str, Any], kind: str, name: str) -> dict[str, Any]:
    """Only the entries in use are checked; the rest of the file is not lbforge's concern."""
    entry = _without_blanks(_by_name(document, kind).get(name))
    if not isinstance(entry, dict):
        raise InputError(f"{path} has no {kind} named {quote(name)}")
    faults = [f"{k} is not supported; {v}" for k, v in _UNSUPPORTED.items() if entry.get(k)]
    faults += [
        f"{key}: expected text"
        for key, value in entry.items()
        if re.fullmatch(_TEXT_KEYS, key) and not isinstance(value, str)
    ]
    if faults:
        raise InputError(f"{path}: {kind} {quote(name)} cannot be used", details=faults)
    return entry
