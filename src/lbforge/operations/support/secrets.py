"""Finding a cluster's secrets, and its settings without them. New fields are known by type."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote

from pydantic import BaseModel, SecretBytes, SecretStr

from lbforge.config.model import ClusterConfig, Service
from lbforge.kube.client import Object
from lbforge.plan.masking import MASK, is_secret_flag, masked_value
from lbforge.state.model import State
from lbforge.state.store import state_document

STATE_SHOWN = {"cluster_id", "generation", "stage", "fixed", "software", "hosts", "endpoint"}

_URL_PARTS = re.compile(r"://(?:([^/@\s]+)@)?[^?\s]*(?:\?(\S+))?")
_URL_QUERY = re.compile(r"(://[^?\s]*\?)\S+")
# Where secrets are not marked. Thus `?ref=v1.34.3` does not hide every version.
_SHORTEST_TOKEN = 12
# All other text in the state is secret, whatever is added to it.
_PUBLIC_IN_STATE = {
    *STATE_SHOWN,
    *("uncleaned", "host_keys", "services", "certificate", "bridge", "rotation", "resources"),
    *("admissions", "file_name", "cluster_name", "issued_at"),
}


def known_secrets(config: ClusterConfig, state: State | None, addons: Sequence[Object]) -> set[str]:
    found = {*_in_settings(config), *_in_state(state and state_document(state))}
    for manifest in addons:
        if manifest["kind"] == "Secret":
            found |= {*_texts(manifest.get("stringData"))}
            for encoded in _texts(manifest.get("data")):
                found.add(encoded)
                with suppress(ValueError):
                    found.add(base64.b64decode(encoded).decode())
    return found


def shown_settings(config: ClusterConfig, addons: Sequence[Object]) -> dict[str, Any]:
    """From the model and not the text, whose comments may hold anything. So may any add-on."""
    names = [f"{manifest['kind']} {manifest['metadata']['name']}" for manifest in addons]
    return {**_shown(config), "addons": names}


def hidden_environment(entries: Sequence[str]) -> list[str]:
    return [f"{entry.partition('=')[0]}={MASK}" for entry in entries]


def _shown(value: Any, name: str = "") -> Any:
    if isinstance(value, SecretStr | SecretBytes):
        return MASK
    if isinstance(value, BaseModel):
        return {
            field.alias or key: _shown(getattr(value, key), key)
            for key, field in type(value).model_fields.items()
            if getattr(value, key) != field.default and getattr(value, key) not in ({}, ())
        }
    if name == "extra_env":
        return hidden_environment(value)
    if name in ("extra_args", "extra_args_array"):
        return {
            flag: [masked_value(flag, v) for v in given]
            if isinstance(given, tuple)
            else masked_value(flag, given)
            for flag, given in value.items()
        }
    if isinstance(value, str):
        return _URL_QUERY.sub(rf"\1{MASK}", value)
    if isinstance(value, Mapping):
        return {key: _shown(item) for key, item in value.items()}
    return [_shown(item) for item in value] if isinstance(value, tuple | list) else value


def _in_settings(value: Any) -> Iterator[str]:
    if isinstance(value, Service):
        yield from (entry.partition("=")[2] for entry in value.extra_env)
        for flag, given in (*value.extra_args.items(), *value.extra_args_array.items()):
            yield from (text for text in _texts(given) if is_secret_flag(flag, text))
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, SecretBytes):
        yield value.get_secret_value().decode(errors="replace")
    elif isinstance(value, str):
        for login, query in _URL_PARTS.findall(value):
            password = login.partition(":")[2] or login
            yield from (password, unquote(password))
            yield from (given for _, given in parse_qsl(query) if len(given) >= _SHORTEST_TOKEN)
    elif isinstance(value, BaseModel | Mapping):
        # Not dict(model), which would call a field named `keys`.
        for _, item in value.items() if isinstance(value, Mapping) else value:
            yield from _in_settings(item)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _in_settings(item)


def _in_state(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key in value.keys() - _PUBLIC_IN_STATE:
            yield from _in_state(value[key])
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _in_state(item)
    elif isinstance(value, str) and len(value) >= _SHORTEST_TOKEN:
        yield value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)
