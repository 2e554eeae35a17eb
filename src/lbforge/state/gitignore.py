"""Keeping the secret files that lbforge writes out of git, also in a folder not yet under it."""

import logging
import os
import re
import subprocess
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

DRAFT_MARK = ".lbforge-draft-"
"""In the name of a file that is being written, which a crash may leave behind."""

_HEADING = "# lbforge: these hold keys or other secrets."
_TIME = re.compile(r"[0-9]{8}T[0-9]{6}Z")
# `!*.lbstate` means our file. `!*.yml` does not mean the kubeconfig.
_OUR_NAMES = ("lbstate", "kube_config")
_GIT_SECONDS = 10

log = logging.getLogger(__name__)


def keep_out_of_git(path: Path) -> None:
    """Call it before the file is written. It only warns: to lose a state would be worse."""
    path = path.resolve()
    folders = _up_to_the_repository(path.parent)
    is_wanted = any(_is_excepted(path, folder) for folder in folders or [path.parent])
    try:
        _add(path.parent, [f"*{DRAFT_MARK}*", *([] if is_wanted else [_pattern(path.name)])])
    except OSError as error:
        log.warning(
            f"cannot add {path.name} to {path.parent / '.gitignore'}: {error.strerror}; "
            "it is secret, so keep it out of git yourself"
        )
    if folders and not is_wanted and _is_tracked(path):
        log.warning(
            f"git tracks {path}, which is secret; take it out with `git rm --cached`, "
            "and count what it held as exposed if it was pushed"
        )


def _pattern(name: str) -> str:
    """One line serves for all the names that differ only in their time."""
    literal = re.sub(r"[\\*?\[]| $", r"\\\g<0>", name)
    return "/" + _TIME.sub("????????T??????Z", re.sub(r"[\r\n]", "?", literal))


def _add(folder: Path, patterns: list[str]) -> None:
    file = folder / ".gitignore"
    before = _content(file)
    present = set(_lines(before))
    if not (missing := [pattern for pattern in patterns if pattern not in present]):
        return
    ending = "\r\n" if b"\r\n" in before else "\n"
    lines = [""] if before and not before.endswith(b"\n") else []
    lines += missing if _HEADING in present else [_HEADING, *missing]
    # git does not read a .gitignore that is a link.
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
    with os.fdopen(os.open(file, flags, 0o666), "ab") as stream:
        stream.write(os.fsencode("".join(line + ending for line in lines)))


def _is_excepted(path: Path, folder: Path) -> bool:
    """Whether the user asks for this very file by a `!` line, to commit it encrypted, say."""
    relative = path.relative_to(folder).as_posix()
    for line in _lines(_content(folder / ".gitignore")):
        if line.startswith("!"):
            pattern = line[1:].rstrip().removeprefix("**/")
            name = relative if "/" in pattern else path.name
            pattern = pattern.removeprefix("/")
            if re.sub(r"\\(.)", r"\1", pattern) == name or (
                any(word in pattern for word in _OUR_NAMES) and fnmatchcase(name, pattern)
            ):
                return True
    return False


def _content(file: Path) -> bytes:
    with suppress(OSError):
        return b"" if file.is_symlink() else file.read_bytes()
    return b""


def _lines(content: bytes) -> list[str]:
    return re.split(r"\r?\n", os.fsdecode(content).removeprefix("\ufeff"))


def _up_to_the_repository(folder: Path) -> list[Path]:
    """Empty outside one."""
    folders = [folder, *folder.parents]
    for depth, each in enumerate(folders, 1):
        if os.path.lexists(each / ".git"):
            return folders[:depth]
    return []


def _is_tracked(path: Path) -> bool:
    command = ["git", "--literal-pathspecs", "-c", "core.fsmonitor=", "ls-files", "--", path.name]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, cwd=path.parent, capture_output=True, timeout=_GIT_SECONDS)
        return bool(done.stdout)
    return False
