"""`authentication.strategy` and `authentication.webhook`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, SecretStr

from lbforge.config.parse import fields as f
from lbforge.config.parse.documents import keep_text, read_documents
from lbforge.config.parse.fields import Section, one_of
from lbforge.config.parse.inline import Duration, OffIsUnset
from lbforge.errors import InputError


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
        documents = read_documents(text, "its line", scalar=keep_text, max_values=10_000)
    except InputError as error:
        raise ValueError(error.message.replace("line:", "line ", 1)) from None
    found: Any = documents[0].value if documents else None
    if not (isinstance(found, dict) and found.get("clusters")):
        raise ValueError("expected the text of a kubeconfig with `clusters`, and not its path")
    return secret


class Webhook(Section):
    config_file: Annotated[SecretStr, AfterValidator(_kubeconfig)] | None = None
    """The text of a kubeconfig for the [server that judges tokens](api-server.md#token-webhook)."""
    cache_timeout: Duration = "5s"
    """How long its answers are remembered."""
