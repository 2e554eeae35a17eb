"""What to do instead of the commands and flags of RKE and other tools that lbforge lacks."""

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

_PREVIEW = ("--dry-run", "--check", "--diff", "--noop", "--plan")
_IN_THE_FILE = "set `kubernetes_version` in the cluster file, and run `lbforge upgrade`"
# The nearest spelling would lead astray: --drain is no --dry-run.
_GUESSED_FLAGS = {
    "up": {
        **dict.fromkeys(_PREVIEW, "`lbforge plan` shows what it would do"),
        "--force": "--yes gives the consent that it may ask for",
    },
    "upgrade": {
        **dict.fromkeys(_PREVIEW, "`lbforge plan --upgrade` shows what it would do"),
        **dict.fromkeys(("--version", "--kubernetes-version", "--to"), _IN_THE_FILE),
    },
    "restart": {"--dry-run": "it restarts what --service and --host name, within the budget"},
    "remove": {
        **dict.fromkeys(("--yes", "-y"), "--force removes the cluster without asking"),
        "--dry-run": "without --force, it asks before it changes anything",
    },
    "etcd snapshot-restore": {"--dry-run": "`lbforge etcd snapshot-verify` reads a snapshot"},
    "node drain": {"--dry-run": "`kubectl drain --dry-run=server` lists the pods"},
}
_GUESSED_COMMANDS = {
    **dict.fromkeys(("apply", "create", "install", "deploy"), "up"),
    **dict.fromkeys(("destroy", "delete", "down", "reset", "uninstall"), "remove"),
    **dict.fromkeys(("restore", "rollback", "downgrade"), "etcd snapshot-restore"),
    **dict.fromkeys(("backup", "snapshot"), "etcd snapshot-save"),
    **{verb: f"node {verb}" for verb in ("drain", "uncordon")},
    "diff": "plan",
    "health": "status",
}


def advice(command: str, words: Sequence[str]) -> str | None:
    if command == "config":
        if not words:
            return (
                f"unlike RKE's, `config` asks no questions: {_ASKS_NOTHING}, "
                "and `lbforge config --help` lists what `config` does"
            )
        words = list(takewhile(lambda word: word.startswith("-"), words))
    if meant := _GUESSED_COMMANDS.get(command):
        return f"there is no command `{command}`; see `lbforge {meant} --help`"
    whole = " ".join([command, *words[:1]]) if command in ("etcd", "node") else command
    for flag in (word.partition("=")[0] for word in words):
        if instead := _GUESSED_FLAGS.get(whole, {}).get(flag):
            return f"`{whole}` has no {flag}: {instead}"
        if instead := _INSTEAD.get(command, {}).get(flag):
            return f"RKE's `{command} {flag}` has no counterpart: {instead}"
    return None


class AdvisingGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if not ctx.resilient_parsing and (message := advice(args[0], args[1:])):
            ctx.fail(message)
        return super().resolve_command(ctx, args)
