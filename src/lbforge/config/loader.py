"""From a cluster file to a ClusterConfig, or to everything that is wrong with it."""

from pathlib import Path
from typing import Any

from lbforge.config.flags.check import check_flags
from lbforge.config.model import ClusterConfig
from lbforge.config.parse.context import Context
from lbforge.config.parse.documents import Document, read_documents
from lbforge.config.parse.overrides import overrides
from lbforge.config.parse.problems import NOT_A_MAPPING, Problems, Source
from lbforge.config.parse.references import References
from lbforge.config.parse.section import all_keys
from lbforge.config.parse.text import check_size, read_text
from lbforge.errors import InputError

MAX_BYTES = 10_000_000
MAX_NODES = 5_000
MAX_VALUES = 150_000


def load_config(path: Path, *, read_secrets: bool = True) -> ClusterConfig:
    try:
        text = read_text(path, MAX_BYTES)
    except InputError as error:
        if error.hint or path.exists():
            raise
        hint = "name the file with --config, or start one with `lbforge init`"
        raise InputError(error.message, hint=hint) from None
    return parse_config(text, path, read_secrets=read_secrets)


def parse_config(text: str, path: Path, *, read_secrets: bool = True) -> ClusterConfig:
    document = only_document(text, path.name)
    problems = Problems(Source(path.name, document.value))
    problems.report_repeated_keys(document)
    config = validate(document.value, path, problems, read_secrets=read_secrets)
    problems.raise_any()
    return config.model_copy(update=overrides()).with_derived_defaults()


def validate(
    data: dict[str, Any], path: Path, problems: Problems, *, read_secrets: bool
) -> ClusterConfig:
    """Add all that is wrong with a file's data to `problems`. With any error, drop the result."""
    if isinstance(nodes := data.get("nodes"), list) and len(nodes) > MAX_NODES:
        where = problems.source.locate(("nodes",))
        raise InputError(f"{where}: nodes: Kubernetes supports at most {MAX_NODES:,}")
    directory = path.absolute().parent
    references = References(directory, read=read_secrets)
    context = Context(directory, problems, references, list(all_keys(ClusterConfig)))
    config = ClusterConfig.model_validate(data, context=context)
    config.check_blocks(problems)
    check_flags(config, problems)
    return config.read_from(path, context)


def only_document(text: str, name: str) -> Document:
    check_size(len(text), name, MAX_BYTES)
    documents = read_documents(text, name, max_values=MAX_VALUES)
    if not documents:
        raise InputError(f"{name} is empty", hint="`lbforge init` writes a file to start from")
    if len(documents) > 1:
        raise InputError(
            f"{name}:{documents[1].line}: a second YAML document starts here",
            hint="remove the `---` above it, or indent it if it belongs to `addons`",
        )
    if not isinstance(documents[0].value, dict):
        raise InputError(f"{name}:{documents[0].line}: {NOT_A_MAPPING}, such as `nodes:`")
    return documents[0]
