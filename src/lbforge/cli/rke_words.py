"""What to do instead of the parts of RKE's command line that have no counterpart."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from typer.core import TyperGroup

_LOCAL = "lbforge always uses SSH; list this machine under `nodes`, with an address of its own"
_DIND = "`lbforge lab up --dir DIR` starts local hosts, and `lbforge lab down` removes them"
_ASKS_NOTHING = "`lbforge init [--config FILE]` writes a commented cluster file to edit"
_IMAGES = "`lbforge images list` shows the versions and images that a cluster file asks for"
_VERSIONS = "set any `kubernetes_version`; `lbforge validate` says whether it is supported"

_INSTEAD = {
    "up": {
        "--local": _LOCAL,
        **dict.fromkeys(("--dind", "--dind-storage-driver", "--dind-dns-server"), _DIND),
        "--init": "`up` writes the state file itself; `lbforge plan` shows what it would do",
    },
    "remove": {"--local": _LOCAL, "--dind": _DIND},
    "config": {
        **dict.fromkeys(("--name", "-n", "--empty", "-e", "--print", "-p"), _ASKS_NOTHING),
        **dict.fromkeys(("--system-images", "-s", "--version"), _IMAGES),
        **dict.fromkeys(("--list-version", "-l", "--all", "-a"), _VERSIONS),
    },
}


def advice(command: str, words: Sequence[str]) -> str | None:
    if command == "config":
        if not words:
            return (
                f"unlike RKE's, `config` asks no questions: {_ASKS_NOTHING}, "
                "and `lbforge config --help` lists what `config` does"
            )
        words = list(takewhile(lambda word: word.startswith("-"), words))
    for flag in (word.partition("=")[0] for word in words):
        if instead := _INSTEAD.get(command, {}).get(flag):
            return f"RKE's `{command} {flag}` has no counterpart: {instead}"
    return None


class AdvisingGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if not ctx.resilient_parsing and (message := advice(args[0], args[1:])):
            ctx.fail(message)
        return super().resolve_command(ctx, args)
