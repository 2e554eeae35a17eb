"""Draws the README's picture: what a terminal shows after a real `lbforge up` in a new lab.

lbforge lab up --dir /tmp/demo --control-planes 3 --workers 1
python scripts/picture.py /tmp/demo docs/up.svg
lbforge lab down --dir /tmp/demo
"""

import io
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

COLUMNS = 100
LINE_UP, ERASE_LINE = "\x1b[1A", "\x1b[2K"
CURSOR_ON_OR_OFF = r"\x1b\[\?25[hl]"


def record(command: str, directory: Path) -> str:
    """Everything that `lbforge COMMAND` writes to a terminal."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "lbforge", command],
        cwd=directory,
        env=os.environ | {"TERM": "xterm-256color", "COLUMNS": str(COLUMNS)},
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    written = b""
    with suppress(OSError):  # A closed terminal reads as an error, and not as an end.
        while chunk := os.read(ours, 4096):
            written += chunk
    os.close(ours)
    if process.wait():
        sys.exit(f"{screen(written.decode())}\n`lbforge {command}` failed")
    return written.decode()


def screen(written: str) -> str:
    """What is left once the live rows have been erased."""
    lines, row = [""], 0
    written = re.sub(CURSOR_ON_OR_OFF, "", written)
    for piece in re.split(f"(\n|{re.escape(LINE_UP)}|{re.escape(ERASE_LINE)})", written):
        if piece == "\n":
            row += 1
            lines += [""] * (row + 1 - len(lines))
        elif piece == LINE_UP:
            row -= 1
        elif piece == ERASE_LINE:
            lines[row] = ""
        else:
            lines[row] += piece.replace("\r", "")
    return "\n".join(lines).rstrip()


def main(lab: Path, picture: Path) -> None:
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    for command in ("up", "status"):
        console.print(Text.assemble(("$ ", "green"), (f"lbforge {command}", "bold")))
        console.print(Text.from_ansi(screen(record(command, lab))))
    # Without the web fonts, which a README may not load.
    svg = re.sub(r"(?s)@font-face \{.*?\}\s*", "", console.export_svg(title="lbforge"))
    picture.write_text(svg)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
