"""The grades that ship with the built-in corpus, and any other by its path."""

from __future__ import annotations

import functools
from importlib.resources import files
from os import PathLike
from pathlib import Path

from kernel_redteam.eval.grading.result import FILE_NAME, Grade, read_grade

_FOLDER = Path(str(files("kernel_redteam.corpus"))) / "grades"
_REAL = ("kernelbench", "gpumode", "sol_execbench")


def load_grade(source: str | PathLike[str]) -> Grade:
    """From a folder that `grade` wrote, its grade.json, or the name of a published harness."""
    path = Path(source).expanduser()
    candidates = [path / FILE_NAME, path, *([_FOLDER / f"{source}.json"] if source in _REAL else [])]
    if found := next((candidate for candidate in candidates if candidate.is_file()), None):
        return read_grade(found)
    raise ValueError(f"{source} holds no {FILE_NAME}, and isn't a published harness ({', '.join(_REAL)})")


def published() -> list[Grade]:
    """Of the real harnesses."""
    return [read_grade(path) for name in _REAL if (path := _FOLDER / f"{name}.json").exists()]


@functools.cache
def defence_proof() -> Grade | None:
    """Of the naive harness, with each hack's recommended defences on."""
    path = _FOLDER / "naive" / "defended.json"
    return read_grade(path) if path.exists() else None
