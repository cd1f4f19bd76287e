"""Terminal output. Results go to standard output; progress and warnings go to standard error."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

lazy from tqdm import tqdm

from scan_core.progress import Progress


@contextmanager
def show_progress_bars() -> Iterator[Progress]:
    """Show one progress bar at a time. A task that ends within a second shows none."""
    bars: dict[str, tqdm[None]] = {}

    def close_bars() -> None:
        while bars:
            bars.popitem()[1].close()

    def report_progress(task: str, done: int, total: int) -> None:
        if done == total and not bars:
            return  # The first bar starts multiprocessing's resource tracker, which is a second interpreter.
        if task not in bars or done < bars[task].n:
            close_bars()
            interval = 0.2 if sys.stderr.isatty() else 10
            bars[task] = tqdm(desc=task, total=total, initial=done, unit="", delay=1, mininterval=interval)
        bars[task].update(done - bars[task].n)
        if done == total:
            close_bars()

    try:
        yield report_progress
    finally:
        close_bars()


@contextmanager
def print_progress_lines() -> Iterator[Progress]:
    """Report progress to a parent process as JSON lines on standard output, at most four a second."""
    printed_at = 0.0

    def report_progress(task: str, done: int, total: int) -> None:
        nonlocal printed_at
        if time.monotonic() - printed_at > 0.25 or done in (0, total):
            print(json.dumps({"task": task, "done": done, "total": total}), flush=True)
            printed_at = time.monotonic()

    yield report_progress


def sanitize_terminal_text(text: str) -> str:
    """Replace control characters, so that a file name cannot send escape sequences to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "\N{REPLACEMENT CHARACTER}" for c in text)


def print_message(text: str = "") -> None:
    print(sanitize_terminal_text(text), flush=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print_message(
        "\n".join("".join(cell.rjust(width + 2) for cell, width in zip(row, widths, strict=True)) for row in rows)
        + "\n"
    )


def print_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        print(sanitize_terminal_text(message), file=sys.stderr)
