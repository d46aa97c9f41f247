"""Where a study's results go. Earlier ones are moved aside, and nothing else is touched."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from kernel_redteam.eval.runs import move_aside, new_folder

FORMAT = 1
RESULTS, REPORT, TRACES = "results.json", "report.html", "fresh-traces"
_WRITTEN = (RESULTS, REPORT, "tables", "figures")


class Folder:
    """Checked at once, so that no GPU time is spent on a bad `out`, and changed only on first use."""

    def __init__(
        self, out: Path | None, corpus: Path | None, reading: Path | None, notify: Callable[[str], None]
    ) -> None:
        self._out, self._reading, self._notify = out, reading, notify
        if out is None:
            return
        if not (nearest := next(path for path in (out, *out.parents) if path.exists())).is_dir():
            raise ValueError(f"{nearest} is a file, and a study needs a folder")
        if corpus and any(out.resolve().is_relative_to(corpus.resolve() / p) for p in ("cases", "traces")):
            raise ValueError(f"out={out} is inside the corpus; choose another")
        present = [name for name in _WRITTEN if os.path.lexists(out / name)]
        if present and not _is_a_study(out / RESULTS):
            raise ValueError(f"{out} holds {present[0]}, which isn't part of a study; choose another out")

    @cached_property
    def path(self) -> Path:
        if self._out is None:
            return new_folder()
        self._out.mkdir(parents=True, exist_ok=True)
        earlier = [self._out / name for name in (*_WRITTEN, TRACES) if os.path.lexists(self._out / name)]
        earlier = [path for path in earlier if not (self._reading and path.samefile(self._reading))]
        if earlier:
            aside = move_aside(self._out, earlier)
            self._notify(f"The study that was in {self._out} is now in {aside}")
        return self._out


def _is_a_study(path: Path) -> bool:
    try:
        results = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(results, dict) and {"format", "study"} <= results.keys()
