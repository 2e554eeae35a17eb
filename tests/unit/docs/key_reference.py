"""Every key of the cluster file as Markdown, from the fields and their docstrings."""

from collections import defaultdict
from enum import Enum
from ipaddress import IPv4Address
from typing import Literal, get_args, get_origin

from lbforge.config.descriptions import descriptions
from lbforge.config.model import ClusterConfig, Service, Services, SshTarget
from lbforge.config.parse.fields import Value
from lbforge.config.parse.rke_keys import UNHONOURED
from lbforge.config.parse.section import keys_of, models_in, referable_keys
from tests.unit.docs.manual import table

HEADER = ("Key", "Default", "Meaning")
Toleration = keys_of(keys_of(ClusterConfig)["dns"])["tolerations"]
# Their keys occur in several places, and have one table each.
SHARED = (Service, SshTarget, Toleration)


def key_reference():
    """A table for each top-level block and each service, after one of the other keys."""
    tables = defaultdict(list, {"Top-level keys": []})
    for key, *cells in rows_of(ClusterConfig):
        path = key.split(".")
        depth = 2 if path[0] == "services" else 1
        block = ".".join(path[:depth]).removesuffix("[]")
        title, rest = (f"`{block}`", path[depth:]) if path[depth:] else ("Top-level keys", path)
        tables[title].append((f"`{'.'.join(rest)}`", *cells))
    return "\n\n".join(f"## {title}\n\n{table(HEADER, rows)}" for title, rows in tables.items())


def shared_keys(section):
    return table(HEADER, ((f"`{key}`", *cells) for key, *cells in rows_of(section)))


def rows_of(section, prefix=""):
    bases = [base for base in SHARED if base is not section and issubclass(section, base)]
    for name, field in section.model_fields.items():
        if any(name in base.model_fields for base in bases):
            continue
        key = field.alias or name
        inner = keys_of(section)[key]
        if meaning := descriptions(section).get(key):
            if choices := [f"`{choice}`" for choice in choices_in(field.annotation)]:
                meaning += f" Choices: {', '.join(choices)}."
            yield f"{prefix}{key}", default_of(field), meaning
        else:
            assert inner, f"{section.__name__}.{name} needs a docstring"
        if inner and inner not in SHARED:
            is_list = get_origin(field.annotation) is tuple
            yield from rows_of(inner, f"{prefix}{key}{'[]' * is_list}.")


def default_of(field):
    match field.default:
        case _ if field.is_required():
            return "required"
        case bool(switch):
            return f"`{str(switch).lower()}`"
        case str() | int() | float() | Value() | IPv4Address() if field.default != "":
            return f"`{field.default}`"
    return ""


def choices_in(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation]
    return [choice for part in get_args(annotation) for choice in choices_in(part)]


def referable():
    return table(("In", "Keys that take a reference"), referable_rows(ClusterConfig))


def referable_rows(section, at=""):
    if names := sorted(referable_keys(section)):
        yield f"`{at}`", ", ".join(f"`{name}`" for name in names)
    for name, inner in models_in(section).items():
        if inner:
            yield from referable_rows(inner, f"{at}.{name}".lstrip("."))


def unhonoured():
    """A row for the keys of RKE that share their places and their advice."""
    places, keys = defaultdict(list), defaultdict(list)
    for place, advised in UNHONOURED.items():
        for name, advice in advised.items():
            places[name, advice.instead].append(f"`{place}`" if place else "the top")
    for (name, instead), found in places.items():
        where = "every service" if len(found) == len(keys_of(Services)) else ", ".join(found)
        keys[where, instead].append(f"`{name}`")
    rows = [(where, ", ".join(names), instead) for (where, instead), names in keys.items()]
    return table(("In", "Keys", "Advice"), rows)
