"""One command's output: progress on stderr, then its result or its failure."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import typer

from lbforge.cli.display import printable
from lbforge.cli.options import Format
from lbforge.cli.verbosity import chosen_display
from lbforge.errors import LbforgeError
from lbforge.progress import Progress
from lbforge.tracing import log


class Output:
    def __init__(self, output_format: Format) -> None:
        self._format = output_format
        self._display = chosen_display(sys.stderr)
        self.progress: Progress = self._display

    def result(self, document: Mapping[str, object], text: str) -> None:
        """Print the outcome, once: `document` as JSON, or `text` for people."""
        self._display.close()
        if self._format is Format.JSON:
            print(json.dumps(document, indent=2))
        elif text:
            print(printable(text))

    def agrees(self, question: str) -> bool:
        """Ask on the terminal."""
        self._display.pause()
        print(printable(f"{question} [y/N] "), end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def failure(self, error: LbforgeError) -> None:
        self.result({"error": error_document(error)}, "")
        print(printable(f"error: {error}"), file=sys.stderr)

    def close(self) -> None:
        self._display.close()


def error_document(error: LbforgeError) -> dict[str, object]:
    return {
        "message": error.message,
        "details": list(error.details),
        "hint": error.hint,
        "exit_code": error.exit_code,
    }


@contextmanager
def reporting(output_format: Format = Format.TEXT) -> Iterator[Output]:
    """Run a command's body; turn an expected failure into its message and exit code."""
    output = Output(output_format)
    try:
        yield output
    except LbforgeError as error:
        log.debug("the command failed", exc_info=True)
        output.failure(error)
        raise typer.Exit(error.exit_code) from None
    except KeyboardInterrupt:
        log.debug("the command was interrupted", exc_info=True)
        output.failure(LbforgeError("interrupted", hint="run the same command again to finish"))
        raise typer.Exit(1) from None
    finally:
        output.close()
