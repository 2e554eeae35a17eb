"""The `certificates` block."""

from datetime import timedelta
from typing import Self

from lbforge.config.parse import values
from lbforge.config.parse.fields import Value
from lbforge.config.parse.invalid import unless_invalid
from lbforge.config.parse.problems import Problems
from lbforge.config.parse.section import Section

_UNITS = {"d": timedelta(days=1), "h": timedelta(hours=1), "min": timedelta(minutes=1)}
_LIKE_MONTHS = range(3, 121, 3)


class Lifetime(Value, timedelta):
    @classmethod
    def parse(cls, text: str) -> Self:
        expected = "a time in days, hours or minutes, such as 365d"
        count, unit = values.matching(r"0*([1-9]\d{0,7}) *(d|h|min|m)", text, expected).groups()
        if unit == "m" and int(count) in _LIKE_MONTHS:
            days = int(count) * 365 // 12
            raise ValueError(f"write {days}d for {count} months, or {count}min for minutes")
        length = int(count) * _UNITS["min" if unit == "m" else unit]
        if length > timedelta(days=36500):
            raise ValueError("must be at most 36500d")
        return cls(length.days, length.seconds)

    def __str__(self) -> str:
        return next(f"{self // size}{unit}" for unit, size in _UNITS.items() if not self % size)


class Certificates(Section):
    lifetime: Lifetime = Lifetime(days=3650)
    """Of the certificates that a new cluster or `cert rotate` gets, in `d`, `h` or `min`."""
    authority_lifetime: Lifetime = Lifetime(days=3650)
    """Of the authorities that a new cluster or `cert rotate --rotate-ca` gets."""


@unless_invalid()
def check_certificates(certificates: Certificates, problems: Problems) -> None:
    for name, lifetime in certificates:
        if lifetime < _UNITS["d"]:
            message = f"the cluster stops working {lifetime} after they are issued"
            problems.warn(("certificates", name), message)
