"""The `certificates` block."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator

from lbforge.config.parse.fields import Section
from lbforge.config.parse.problems import quote

_UNITS = {"d": "days", "h": "hours", "m": "minutes"}


def duration_of(text: str) -> timedelta:
    return timedelta(**{_UNITS[text[-1]]: int(text[:-1])})


def checked_duration(text: str) -> str:
    match = re.fullmatch(r"0*([1-9]\d{0,7}) *([dhm])", text.strip(), re.ASCII)
    if not match:
        raise ValueError(f"{quote(text)} is not a time in days, hours or minutes, such as 365d")
    if duration_of(match[1] + match[2]) > timedelta(days=36500):
        raise ValueError("must be at most 36500d")
    return match[1] + match[2]


class Certificates(Section):
    lifetime: Annotated[str, AfterValidator(checked_duration)] = "3650d"
    """Of the certificates that a new cluster or `cert rotate` gets, in `d`, `h` or `m`."""
    authority_lifetime: Annotated[str, AfterValidator(checked_duration)] = "3650d"
    """Of the authorities that a new cluster or `cert rotate --rotate-ca` gets."""
