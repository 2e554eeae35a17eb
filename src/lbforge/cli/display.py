"""Progress as a live row per host on a terminal, or as timestamped lines in a pipeline."""

import os
import threading
from datetime import UTC, datetime
from typing import TextIO

from lbforge.cli.reports.text import moment
from lbforge.plan.masking import masked_text
from lbforge.progress import Progress


def printable(text: str) -> str:
    """Hosts and logs supply some of the text; their escape sequences must not reach a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


class Lines(Progress):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._activities: dict[str, str] = {}

    def phase(self, title: str) -> None:
        self.note(f"== {title}")

    def host(self, name: str, activity: str) -> None:
        if self._activities.get(name) != activity:
            self._activities[name] = activity
            self.note(f"{name}: {activity}")

    def note(self, message: str) -> None:
        with self._lock:
            stamp = moment(datetime.now(UTC))
            print(stamp, printable(masked_text(message)), file=self._stream, flush=True)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    def pause(self) -> None:
        """Lines are in no question's way."""

    def close(self) -> None:
        self._stream.flush()


class Warnings(Lines):
    def note(self, message: str) -> None:
        """Phases and hosts' news are notes too."""

    def warn(self, message: str) -> None:
        super().note(f"warning: {message}")


class LiveRows(Progress):
    def __init__(self, stream: TextIO) -> None:
        from rich.console import Console
        from rich.live import Live

        self._console = Console(file=stream, highlight=False, markup=False, emoji=False)
        self._live = Live(console=self._console, refresh_per_second=8, transient=True)
        self._lock = threading.Lock()
        self._title = ""
        self._rows: dict[str, str] = {}
        self._closed = False

    def phase(self, title: str) -> None:
        with self._lock:
            if self._title:
                self._console.print(f"- {self._title}", style="dim")
            self._title = title
            self._draw()

    def host(self, name: str, activity: str) -> None:
        with self._lock:
            self._rows[name] = printable(masked_text(activity))
            self._draw()

    def note(self, message: str) -> None:
        self._console.print(printable(masked_text(message)), soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(
            f"warning: {printable(masked_text(message))}", style="yellow", soft_wrap=True
        )

    def pause(self) -> None:
        """Clear the rows until the next news."""
        with self._lock:
            self._live.stop()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._live.stop()

    def _draw(self) -> None:
        from rich.console import Group
        from rich.spinner import Spinner
        from rich.table import Table
        from rich.text import Text

        if self._closed:
            return
        rows = Table.grid(padding=(0, 2), pad_edge=True)
        for name, activity in sorted(self._rows.items()):
            rows.add_row(Text(name, style="bold"), Text(activity))
        self._live.update(Group(Spinner("dots", Text(self._title)), rows))
        self._live.start()


def open_display(stream: TextIO) -> Lines | LiveRows:
    interactive = stream.isatty() and os.environ.get("TERM") != "dumb"
    return LiveRows(stream) if interactive else Lines(stream)
