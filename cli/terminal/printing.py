"""Terminal output for every command. Users' text stays text: no escape codes, no markup."""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, line separators, direction overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Piped output has no right edge, so that a long id or path stays whole for grep.
_PIPED_WIDTH = 10_000


def printable(value: object, *, lines: bool = False) -> str:
    """`value` with whatever could steer a terminal spelt out. `lines` keeps line ends and tabs."""
    kept = "\n\t" if lines else ""
    return _UNSAFE.sub(lambda m: m[0] if m[0] in kept else ascii(m[0])[1:-1], str(value))


def brief(value: object, width: int) -> str:
    """`value` on one line of at most `width` characters."""
    text = printable(" ".join(str(value).split()))
    return text if len(text) <= width else text[: width - 3] + "..."


def console(*, stderr: bool = False) -> Console:
    """A console that never reads markup in what it prints."""
    from rich.console import Console

    class PipeAwareConsole(Console):
        def on_broken_pipe(self) -> None:
            # rich would exit with 1, which here means "the answer is bad".
            raise BrokenPipeError

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    return PipeAwareConsole(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(text: object = "", style: str | None = None) -> None:
    """A result, on stdout."""
    console().print(printable(text, lines=True), style=style, soft_wrap=True)


def note(text: object) -> None:
    """Progress or a warning, on stderr."""
    print(printable(text, lines=True), file=sys.stderr)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str = "", left: int = 1
) -> None:
    """A table on stdout. The first `left` columns are words, and the rest are figures."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(printable(name, lines=True), justify="left" if index < left else "right")
        table.columns[index].overflow = "fold"
    for row in rows:
        table.add_row(*(printable(cell, lines=True) for cell in row))
    if title:
        say(title, "bold")
    console().print(table)


@contextlib.contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on stderr, where that is a terminal. Call what it yields once for each item done."""
    if not total or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    # Redrawn by hand: a refresh thread could hold a lock at the moment that a detector forks its workers.
    screen = console(stderr=True)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False, auto_refresh=False) as bar:
        task = bar.add_task(printable(description), total=total)
        drawn = 0.0

        def advance() -> None:
            nonlocal drawn
            bar.advance(task)
            if time.monotonic() - drawn > 0.1:
                drawn = time.monotonic()
                bar.refresh()

        yield advance
