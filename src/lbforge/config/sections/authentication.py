"""The `authentication` block."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, SecretStr

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.documents import read_documents
from lbforge.config.parse.fields import OffIsUnset, one_of
from lbforge.config.parse.section import Section
from lbforge.errors import InputError

WEBHOOK_FILE = ("authentication", "webhook", "config_file")


def _with_certificates(strategies: tuple[str, ...]) -> tuple[str, ...]:
    if "x509" not in strategies:
        raise ValueError("must include x509, which the cluster itself uses: write x509|webhook")
    return strategies


Strategies = Annotated[
    tuple[Annotated[Literal["x509", "webhook"], one_of("x509", "webhook")], ...],
    BeforeValidator(
        lambda text: f.words(text.replace("|", ",") if isinstance(text, str) else text)
    ),
    AfterValidator(_with_certificates),
    OffIsUnset,
]


def _kubeconfig(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value()
    try:
        documents = read_documents(text, "its line", max_values=10_000)
    except InputError as error:
        raise ValueError(error.message.replace("line:", "line ", 1)) from None
    found: Any = documents[0].value if documents else None
    if not (isinstance(found, dict) and found.get("clusters")):
        raise ValueError("expected the text of a kubeconfig with `clusters`, and not its path")
    return secret


class Webhook(Section):
    config_file: Annotated[SecretStr, AfterValidator(_kubeconfig)] | None = None
    """The text of a kubeconfig for the [server that judges tokens](api-server.md#token-webhook)."""
    cache_timeout: f.GoDuration = "5s"
    """How long its answers are remembered."""


class Authentication(Section):
    sans: Annotated[
        tuple[Annotated[str, AfterValidator(values.san)], ...], BeforeValidator(f.words)
    ] = ()
    """More names and addresses for the API server's certificate."""
    strategy: Strategies = ("x509",)
    """`x509`, which is required, and optionally `webhook`, with a vertical bar between them."""
    webhook: Annotated[Webhook, OffIsUnset] = Webhook()
