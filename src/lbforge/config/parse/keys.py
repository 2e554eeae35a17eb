"""Sorts a file's keys into the model's, RKE's and unknown ones, and drops those left blank."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, get_args

from lbforge.config.model import Bastion, ClusterConfig
from lbforge.config.parse.documents import NO_BREAK_SPACE, Key
from lbforge.config.parse.fields import Section
from lbforge.config.parse.problems import Fault, Problems, closest, key_text
from lbforge.config.rke import keys as rke
from lbforge.config.sections.backup import S3BackupConfig

_OFF = ("", "0", "false", "no", "off")


def section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


@cache
def keys_of(section: type[Section]) -> Mapping[str, type[Section] | None]:
    """A section's keys as the file spells them, each with the section that it holds."""
    return {f.alias or name: section_in(f.annotation) for name, f in section.model_fields.items()}


def known_settings(data: dict[str, Any], problems: Problems) -> dict[str, Any]:
    """The part of `data` that is for the model to judge. The rest is reported here."""
    return _sift(data, keys_of(ClusterConfig), (), problems)


def _sift(
    data: dict[str, Any], known: Mapping[str, type[Section] | None], at: Key, problems: Problems
) -> dict[str, Any]:
    kept = {}
    for name, value in data.items():
        key = (*at, name)
        if name not in known:
            _judge_other(value, key, known, data, problems)
        elif _is_blank(value, known[name]) or _is_switched_off(value, key):
            problems.blanks.append(key)
        elif section := known[name]:
            kept[name] = _sift_value(value, section, key, problems)
        elif isinstance(value, str):
            if refusal := rke.REFUSED_VALUES.get(_path(key), {}).get(value.strip().lower()):
                problems.error(key, f"{value.strip()} {refusal.advice}")
            else:
                # Inline manifests and keys keep their layout.
                kept[name] = value if "\n" in value.strip() else value.strip()
        else:
            kept[name] = value
    return kept


def _is_blank(value: object, section: type[Section] | None) -> bool:
    # `rke config` writes a bastion_host full of blanks when there is none.
    if section in (Bastion, S3BackupConfig):
        return _says_nothing(value)
    return not (value.strip() if isinstance(value, str) else value)


def _is_switched_off(value: object, key: Key) -> bool:
    words = rke.OPTIONAL.get(_path(key))
    if words is None or not isinstance(value, str):
        return False
    return value.strip().lower() in (*_OFF, *words)


def _sift_value(value: object, section: type[Section], key: Key, problems: Problems) -> object:
    if isinstance(value, dict):
        return _sift(value, keys_of(section), key, problems)
    if isinstance(value, list):
        return [_sift_value(item, section, (*key, i), problems) for i, item in enumerate(value)]
    return value


def _judge_other(
    value: object, key: Key, known: Mapping[str, object], beside: dict[str, Any], problems: Problems
) -> None:
    name, unhonoured = str(key[-1]), rke.UNHONOURED.get(_path(key[:-1]), {})
    if name.startswith("x-"):
        return
    if advice := unhonoured.get(name):
        if not _changes_nothing(value, advice):
            message = f"lbforge does not honour this RKE setting; {advice.instead}"
            problems.error(key, message, Fault.UNHONOURED)
        elif _says_nothing(value):
            problems.blanks.append(key)
    elif _path(key) in rke.UNHONOURED and "." not in name:
        if not value:
            problems.blanks.append(key)
        elif isinstance(value, dict):
            _sift(value, {}, key, problems)
        else:
            problems.error(key, "expected a mapping of `key: value` lines")
    elif not problems.overflowing:
        nested = rke.blocks_in(_path(key[:-1]))
        _report_unknown(key, [*known, *unhonoured, *nested], beside, problems)


def _report_unknown(key: Key, known: list[str], beside: dict[str, Any], problems: Problems) -> None:
    name = str(key[-1])
    homes = [home for home in _every_key(ClusterConfig, ()) if home[-1] == name]
    guess = closest(name, known)
    if "\xa0" in name:
        problems.error(key, NO_BREAK_SPACE)
        return
    if (len(homes) == 1 and guess != f"{name}s") or (homes and not guess):
        places = " or ".join(key_text(home) for home in homes[:3])
        message = f"unknown key here; did you mean {places}? Check the indentation"
    elif guess:
        message = f"unknown key; did you mean {guess}?"
        if guess not in beside:
            problems.explain((*key[:-1], guess))
    else:
        message = "unknown key; `lbforge config schema` lists them all"
    problems.error(key, message, Fault.UNKNOWN)


def _every_key(section: type[Section], at: Key) -> Iterator[Key]:
    for name, inner in keys_of(section).items():
        yield (*at, name)
        if inner:
            yield from _every_key(inner, (*at, name))


def _path(key: Key) -> str:
    return ".".join(part for part in key if isinstance(part, str))


def _changes_nothing(value: object, advice: rke.Unhonoured) -> bool:
    if not isinstance(value, str):
        return _says_nothing(value)
    text = value.strip().lower()
    return text in advice.same or text in _OFF


def _says_nothing(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_says_nothing, value.values() if isinstance(value, dict) else value))
    return value is None or str(value).strip().lower() in _OFF
