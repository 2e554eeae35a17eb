"""`services.kube-api.secrets_encryption_config`."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    SerializationInfo,
    field_serializer,
)

from lbforge.config.parse import fields as f
from lbforge.config.parse.fields import BlankIsUnset
from lbforge.config.parse.inline import Inline
from lbforge.config.parse.problems import quote
from lbforge.config.parse.references import UNREAD
from lbforge.config.parse.section import Section

_KEY_BYTES = {"aescbc": (16, 24, 32), "aesgcm": (16, 24, 32), "secretbox": (32,)}
_REVEAL = "reveal"


def _fits(secret: SecretStr, sizes: tuple[int, ...]) -> bool:
    text = secret.get_secret_value().strip()
    try:
        return text == UNREAD or len(base64.b64decode(text, validate=True)) in sizes
    except ValueError:
        return False


class EncryptionKey(Inline):
    name: str
    secret: SecretStr

    @field_serializer("secret")
    def _shown(self, secret: SecretStr, info: SerializationInfo) -> str:
        return secret.get_secret_value().strip() if info.context == _REVEAL else str(secret)


class EncryptionKeys(Inline):
    keys: tuple[EncryptionKey, ...]


def _socket(text: str) -> str:
    if not text.startswith("unix:///"):
        raise ValueError("expected the plugin's socket, such as unix:///run/kms/plugin.sock")
    return text


class Kms(Inline):
    api_version: Literal["v1", "v2"] = "v1"
    name: str
    endpoint: Annotated[str, AfterValidator(_socket)]
    cachesize: int | None = None
    timeout: f.GoDuration | None = None


class EncryptionProvider(Inline):
    aescbc: EncryptionKeys | None = None
    aesgcm: EncryptionKeys | None = None
    secretbox: EncryptionKeys | None = None
    kms: Kms | None = None
    identity: Annotated[dict[str, Any], Field(max_length=0)] | None = None

    def check(self) -> None:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("needs just one of aescbc, aesgcm, secretbox, kms and `identity: {}`")
        for kind, sizes in _KEY_BYTES.items():
            for key in chosen.keys if (chosen := getattr(self, kind)) else ():
                if not _fits(key.secret, sizes):
                    raise ValueError(
                        f"the secret of {quote(key.name)} is no {kind} key in base64; "
                        "make one with `head -c 32 /dev/urandom | base64`"
                    )


def _resource(text: str) -> str:
    if not re.fullmatch(r"\*\.\*|(\*\.|[a-z0-9])[a-z0-9.-]*", text):
        raise ValueError(f"{quote(text)} is not a resource such as secrets or widgets.example.com")
    return text if text == "*." else text.removesuffix(".")


Resources = Annotated[tuple[Annotated[str, AfterValidator(_resource)], ...], f.OneOrMore]


def encrypts(rules: Iterable[Mapping[str, Any]], resource: str) -> bool:
    """As the API server decides: by the first provider of the first rule that covers it."""
    covering = {resource, f"*.{resource.partition('.')[2]}", "*.*"}
    providers = (p for r in rules if covering.intersection(r["resources"]) for p in r["providers"])
    return "identity" not in next(providers, ("identity",))


class EncryptedResources(Inline):
    resources: Resources
    providers: tuple[EncryptionProvider, ...]


class EncryptionConfiguration(Inline):
    api_version: Literal["apiserver.config.k8s.io/v1"] = "apiserver.config.k8s.io/v1"
    kind: Literal["EncryptionConfiguration"] = "EncryptionConfiguration"
    resources: tuple[EncryptedResources, ...]

    def rules(self) -> list[dict[str, Any]]:
        """`resources` as Kubernetes reads it, with the keys."""
        return [
            each.model_dump(mode="json", by_alias=True, exclude_none=True, context=_REVEAL)
            for each in self.resources
        ]


class SecretsEncryption(Section):
    enabled: bool = True
    """[Encrypt Secrets](api-server.md#encryption-of-secrets) in etcd."""
    custom_config: Annotated[EncryptionConfiguration | None, BlankIsUnset] = None
    """An `EncryptionConfiguration`. Default: secretbox, with a key that lbforge makes."""
    unencrypted: Resources = ()
    """Resources that may be stored in the clear: `secrets`, or one that was encrypted until now."""

    def check(self) -> None:
        custom = self.custom_config if self.enabled else None
        if custom and "secrets" not in self.unencrypted and not encrypts(custom.rules(), "secrets"):
            raise ValueError(
                "custom_config would leave Secrets unencrypted; give `secrets` a rule whose first "
                "provider is not identity, or, if you mean it, add `unencrypted: [secrets]`"
            )
