"""Where runs go. No run is ever overwritten, or mixed with another."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from kernel_redteam.eval.runs.log import CASES, CONTENTS, HEADER, OVERVIEW, VERDICTS, RunError

RUNS = Path("runs")
_DEPTH = 3


def new_folder(parent: Path = RUNS) -> Path:
    """A fresh folder named for the time. Creating it is the claim, so two runs at once get two."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in itertools.count(1):
        folder = parent / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not parent.is_dir():
                raise
        else:
            return folder
    raise AssertionError("unreachable")


@contextlib.contextmanager
def claim(out: str | Path | None, notify: Callable[[str], None]) -> Iterator[Path]:
    """`out`, held for one run. A run that is already there moves to a subfolder."""
    folder = new_folder() if out is None else Path(out)
    if folder.exists() and not folder.is_dir():
        raise RunError(f"out={folder} is a file, and a run needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        present = [name for name in (*CONTENTS, OVERVIEW) if os.path.lexists(folder / name)]
        if present and OVERVIEW not in present and not {HEADER, VERDICTS} <= set(present):
            raise RunError(f"{folder} holds {present[0]}, which isn't part of a run; choose another out")
        if present:
            aside = move_aside(folder, [folder / name for name in present])
            notify(f"The {'run' if HEADER in present else 'report'} that was in {folder} is now in {aside}")
        yield folder


def move_aside(folder: Path, paths: list[Path]) -> Path:
    """Move `paths` into a new `previous-N` of `folder`, and return that."""
    aside = next(p for n in itertools.count(1) if not (p := folder / f"previous-{n}").exists())
    aside.mkdir()
    for path in paths:
        path.rename(aside / path.name)
    return aside


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunError(f"another run is writing to {folder}; choose another out") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        # Workers that a detector forked share the lock, so closing alone might not release it.
        with contextlib.suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_UN)
        os.close(handle)


def find_runs(paths: Sequence[str | Path], *, earlier: bool = False) -> list[Path]:
    """Each path that is a run folder, and the runs below each that isn't.

    `earlier` adds the runs inside runs, where those of a reused `out` are. A folder that lost its header
    is listed too, so that whoever opens it says so.
    """
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.is_dir():
            raise RunError(f"{path} is not a folder")
        runs = list(_runs_below(path, _DEPTH, earlier))
        if not runs:
            raise RunError(f"{path} holds no run: there is no {HEADER} in it or below it")
        found |= {run.resolve(): run for run in runs}
    return list(found.values())


def _runs_below(folder: Path, depth: int, earlier: bool) -> Iterator[Path]:
    is_run = os.path.isfile(folder / HEADER) or all(
        os.path.isfile(folder / name) for name in (CASES, VERDICTS)
    )
    if is_run:
        yield folder
    if is_run and not earlier:
        return
    for child in sorted(folder.glob("[!.]*/"), key=_natural):
        aside = earlier and child.name.startswith("previous-") and not child.is_symlink()
        if depth or aside:
            yield from _runs_below(child, depth if aside else depth - 1, earlier)


def _natural(path: Path) -> tuple[str, int, str]:
    """So that a sweep's job 10 follows its job 9."""
    stem = path.name.rstrip("0123456789")
    return stem, len(path.name), path.name
