"""Expected failures. Each carries its exit code; the CLI prints them without a traceback."""

from collections.abc import Iterable


class LbforgeError(Exception):
    """Failed part way. Says what failed and why, then what to do about it."""

    exit_code = 1

    def __init__(self, message: str, *, details: Iterable[str] = (), hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.details = tuple(details)
        self.hint = hint

    def __str__(self) -> str:
        rest = [*self.details, self.hint]
        return "\n".join([self.message, *(f"  {line}" for r in rest for line in r.splitlines())])


class InputError(LbforgeError):
    """Bad input or usage; nothing changed."""

    exit_code = 2


class RefusedError(LbforgeError):
    """Refused for safety; nothing changed."""

    exit_code = 3
