"""What to say of keys and values that the model lacks: RKE's, and unknown ones."""

from collections.abc import Collection

from lbforge.config.parse import rke_keys as rke
from lbforge.config.parse.context import Context
from lbforge.config.parse.documents import NO_BREAK_SPACE, Key
from lbforge.config.parse.problems import NOT_A_MAPPING, Fault, closest, key_text
from lbforge.config.parse.values import is_off


def refusal(key: Key, value: str) -> str | None:
    """For a value of RKE's that a key of the model does not take."""
    refused = rke.REFUSED_VALUES.get(_path(key), {}).get(value.strip().lower())
    return f"{value.strip()} {refused.advice}" if refused else None


def report(key: Key, value: object, known: Collection[str], context: Context) -> str | None:
    """Judge a key that is not among the `known`. Returns the name that it seems to misspell."""
    problems = context.problems
    name, unhonoured = str(key[-1]), rke.UNHONOURED.get(_path(key[:-1]), {})
    if name.startswith("x-"):
        return None
    if advice := unhonoured.get(name):
        if _says_nothing(value):
            problems.blanks.append(key)
        elif not (isinstance(value, str) and value.strip().lower() in advice.same):
            message = f"lbforge does not honour this RKE setting; {advice.instead}"
            problems.error(key, message, Fault.UNHONOURED)
    elif _path(key) in rke.UNHONOURED and "." not in name:
        if not value:
            problems.blanks.append(key)
        elif isinstance(value, dict):
            for inner, item in value.items():
                report((*key, inner), item, (), context)
        else:
            problems.error(key, NOT_A_MAPPING)
    elif not problems.overflowing:
        return _report_unknown(key, [*known, *unhonoured, *rke.blocks_in(_path(key[:-1]))], context)
    return None


def _report_unknown(key: Key, known: list[str], context: Context) -> str | None:
    name, error = str(key[-1]), context.problems.error
    homes = [home for home in context.all_keys if home[-1] == name]
    guess = closest(name, known)
    if "\xa0" in name:
        error(key, NO_BREAK_SPACE)
    elif (len(homes) == 1 and guess != f"{name}s") or (homes and not guess):
        places = " or ".join(key_text(home) for home in homes[:3])
        error(key, f"unknown key here; did you mean {places}? Check the indentation", Fault.UNKNOWN)
    elif guess:
        error(key, f"unknown key; did you mean {guess}?", Fault.UNKNOWN)
        return guess
    else:
        error(key, "unknown key; `lbforge config schema` lists them all", Fault.UNKNOWN)
    return None


def _path(key: Key) -> str:
    return ".".join(part for part in key if isinstance(part, str))


def _says_nothing(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_says_nothing, value.values() if isinstance(value, dict) else value))
    return value is None or is_off(value)
