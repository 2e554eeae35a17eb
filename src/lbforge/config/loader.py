"""From a cluster file to a ClusterConfig, or to everything that is wrong with it."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lbforge.config.check_api import check_api
from lbforge.config.check_endpoint import check_endpoint
from lbforge.config.check_ingress import check_ingress
from lbforge.config.check_nodes import check_nodes, check_roles
from lbforge.config.check_pools import check_pools
from lbforge.config.check_ranges import check_ranges
from lbforge.config.check_services import check_services
from lbforge.config.defaults import with_derived_defaults
from lbforge.config.model import ClusterConfig
from lbforge.config.parse.documents import Document, keep_text, read_documents
from lbforge.config.parse.draft import Draft
from lbforge.config.parse.fields import plain_word
from lbforge.config.parse.keys import known_settings
from lbforge.config.parse.overrides import overrides
from lbforge.config.parse.problems import Problems, Source
from lbforge.config.parse.references import resolve_references
from lbforge.config.parse.retype import retype_plugins
from lbforge.config.parse.text import check_size, read_text
from lbforge.config.sections.backup import check_backup
from lbforge.config.sections.external_etcd import check_external_etcd
from lbforge.config.sections.proxy import check_proxy
from lbforge.config.sections.registries import check_registries
from lbforge.config.sections.system_images import check_system_images
from lbforge.config.sections.versions import check_versions
from lbforge.errors import InputError

MAX_BYTES = 10_000_000
MAX_NODES = 5_000
MAX_VALUES = 150_000

_LIST = "expected a list, with `- ` before each item"
_MAPPING = "expected a mapping of `key: value` lines"
_TEXT = "expected a single value; quote text that holds ': ' or starts with '[' or '{'"
_NUMBER = "expected a whole number"
_SWITCH = "expected true or false"
_WORDING = {
    "missing": "is required",
    "tuple_type": _LIST,
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "string_type": _TEXT,
    "int_type": _NUMBER,
    "int_parsing": _NUMBER,
    "float_type": "expected a number",
    "float_parsing": "expected a number",
    "bool_type": _SWITCH,
    "bool_parsing": _SWITCH,
    "literal_error": "expected {expected}",
    "value_error": "{error}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
}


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
    config = examine(document.value, path, problems, read_secrets=read_secrets, text=text)
    problems.raise_any()
    assert config is not None
    config = config.model_copy(update=overrides())
    return with_derived_defaults(config).read_from(path, problems.source, tuple(problems.warnings))


def examine(
    data: dict[str, Any], path: Path, problems: Problems, *, read_secrets: bool, text: str = ""
) -> ClusterConfig | None:
    """Add all that is wrong with a file's data to `problems`. The result needs its `text` too."""
    if isinstance(nodes := data.get("nodes"), list) and len(nodes) > MAX_NODES:
        where = problems.source.locate(("nodes",))
        raise InputError(f"{where}: nodes: Kubernetes supports at most {MAX_NODES:,}")
    draft = Draft(known_settings(data, problems), problems)
    resolve_references(draft.data, path.absolute().parent, problems, read=read_secrets)
    if text:
        retype_plugins(draft, text, MAX_VALUES)
    if config := _validate(draft.data, path, problems):
        check_api(config, problems)
        check_backup(config.services.etcd.backup_config, problems)
    # Roles last: a missing one marks the whole list of nodes as faulty.
    for check in (
        _check_images,
        check_versions,
        check_system_images,
        check_registries,
        check_proxy,
        check_services,
        check_external_etcd,
        check_nodes,
        check_ranges,
        check_endpoint,
        check_pools,
        check_ingress,
        check_roles,
    ):
        check(draft)
    return config


def only_document(text: str, name: str) -> Document:
    check_size(len(text), name, MAX_BYTES)
    documents = read_documents(text, name, scalar=keep_text, max_values=MAX_VALUES)
    if not documents:
        raise InputError(f"{name} is empty", hint="`lbforge init` writes a file to start from")
    if len(documents) > 1:
        raise InputError(
            f"{name}:{documents[1].line}: a second YAML document starts here",
            hint="remove the `---` above it, or indent it if it belongs to `addons`",
        )
    if not isinstance(documents[0].value, dict):
        raise InputError(f"{name}:{documents[0].line}: {_MAPPING}, such as `nodes:`")
    return documents[0]


def _validate(data: dict[str, Any], path: Path, problems: Problems) -> ClusterConfig | None:
    try:
        return ClusterConfig.model_validate(data, context=path.absolute().parent)
    except ValidationError as failure:
        for error in failure.errors(include_url=False, include_input=False):
            kind, key = error["type"], tuple(part for part in error["loc"] if part != "[key]")
            if kind == "default_factory_not_called" or (
                kind == "missing" and problems.is_faulty(key)
            ):
                continue
            wording = _WORDING.get(kind, error["msg"])
            problems.error(key, wording.format(**error["ctx"]) if "ctx" in error else wording)
        return None


def _check_images(draft: Draft) -> None:
    source = draft.read(("images", "source"), plain_word, "upstream")
    directory = ("images", "directory")
    if source == "directory" and draft.raw(directory) is None:
        draft.problems.error(directory, "is required with `source: directory`")
    elif source not in (None, "directory") and draft.raw(directory) is not None:
        draft.problems.error(directory, "has no effect without `source: directory`")
