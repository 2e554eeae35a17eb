"""From a cluster file to a ClusterConfig, or to everything that is wrong with it."""

from pathlib import Path

from pydantic import ValidationError

from lbforge.config.defaults import with_derived_defaults
from lbforge.config.documents import keep_text, lines_of, read_documents
from lbforge.config.model import ClusterConfig
from lbforge.config.problems import Problems, Source
from lbforge.config.text import read_text


def load_config(path: Path) -> ClusterConfig:
    return parse_config(read_text(path, 10_000_000), path)


def parse_config(text: str, path: Path) -> ClusterConfig:
    data = read_documents(text, path.name, scalar=keep_text, max_values=200_000)[0].value
    problems = Problems(Source(path.name, dict(lines_of(data))))
    try:
        config = ClusterConfig.model_validate(data, context=path.absolute().parent)
    except ValidationError as error:
        for detail in error.errors():
            problems.error(detail["loc"], detail["msg"])
    problems.raise_any()
    return with_derived_defaults(config).read_from(path, problems.source, ())
