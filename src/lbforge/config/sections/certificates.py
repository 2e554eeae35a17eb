"""The `certificates` block."""

from datetime import timedelta
from typing import Self

from lbforge.config.parse import values
from lbforge.config.parse.fields import Value
from lbforge.config.parse.section import Section

_UNITS = {"d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1)}


class Lifetime(Value, timedelta):
    @classmethod
    def parse(cls, text: str) -> Self:
        expected = "a time in days, hours or minutes, such as 365d"
        count, unit = values.matching(r"0*([1-9]\d{0,7}) *([dhm])", text, expected).groups()
        length = int(count) * _UNITS[unit]
        if length > timedelta(days=36500):
            raise ValueError("must be at most 36500d")
        return cls(length.days, length.seconds)

    def __str__(self) -> str:
        return next(f"{self // size}{unit}" for unit, size in _UNITS.items() if not self % size)


class Certificates(Section):
    lifetime: Lifetime = Lifetime(days=3650)
    """Of the certificates that a new cluster or `cert rotate` gets, in `d`, `h` or `m`."""
    authority_lifetime: Lifetime = Lifetime(days=3650)
    """Of the authorities that a new cluster or `cert rotate --rotate-ca` gets."""
