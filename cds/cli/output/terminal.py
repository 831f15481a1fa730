"""Writing to a terminal or a pipe."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from models.core.errors import LabcardsError
from models.core.text import plain

if TYPE_CHECKING:
    from cds.files.pipeline import Run

LINE_SECONDS = 10  # between lines of progress, where they cannot overwrite one another


class StatusLine:
    """Progress, on standard error."""

    def __init__(self) -> None:
        self._live, self._shown_at = sys.stderr.isatty(), time.monotonic()

    def say(self, text: str) -> None:
        if self._live:
            print(f"\r\x1b[?7l{text}\x1b[K\x1b[?7h", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._shown_at >= LINE_SECONDS:
            self._shown_at = time.monotonic()
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def grid(*rows: Sequence[object]) -> Iterator[str]:
    """A blank line, then a table whose first row is its header."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield ""
    for first, *rest in cells:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def write(outputs: Iterable[bytes]) -> None:
    """To standard output, as UTF-8. It stops quietly when the reader does, as `head` will."""
    try:
        sys.stdout.buffer.writelines(outputs)
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush complains
        if not isinstance(error, BrokenPipeError):
            raise LabcardsError(f"Cannot write the output: {error.strerror}.") from None


def report_problems(run: "Run") -> None:
    """Say on standard error what was left out, and raise if anything could not be read."""
    if run.without_patient:
        print(f"cds: {counted(run.without_patient, 'result')} named no patient: not used.", file=sys.stderr)
    problems = run.problems.listed()
    for problem in problems:
        print(f"cds: {plain(str(problem))}", file=sys.stderr)
    if problems:
        count = counted(sum(problem.count for problem in problems), "problem")
        caveat = " The rest was read, but any patient's record may be incomplete." if run.resources else ""
        raise LabcardsError(f"{count} in the input.{caveat}")
