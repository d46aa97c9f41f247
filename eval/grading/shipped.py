"""The grades that ship with the built-in corpus, and any other by its path."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from os import PathLike
from pathlib import Path

from kernel_redteam.eval.grading.result import FILE_NAME, Grade, read_grade
from kernel_redteam.eval.grading.selection import Selection

_FOLDER = Path(str(files("kernel_redteam.corpus"))) / "grades"
_REAL = ("kernelbench", "gpumode", "sol_execbench")
_DEFENDED = "naive/defended"


def load_grade(source: str | PathLike[str]) -> Grade:
    """From a folder that `grade` wrote, its grade.json, or the name of a published harness."""
    path = Path(source).expanduser()
    if found := next((candidate for candidate in (path / FILE_NAME, path) if candidate.is_file()), None):
        return read_grade(found)
    if source in _REAL and (runs := _runs(str(source))):
        return joined(runs)
    raise ValueError(f"{source} holds no {FILE_NAME}, and isn't a published harness ({', '.join(_REAL)})")


def published() -> list[Grade]:
    """Of the real harnesses."""
    return [joined(runs) for name in _REAL if (runs := _runs(name))]


def published_runs() -> list[Grade]:
    """Each run behind the published grades and the defences' proof."""
    return [run for name in (*_REAL, _DEFENDED) for run in _runs(name)]


def defence_proof() -> Grade | None:
    """Of the naive harness, with each hack's recommended defences on."""
    runs = _runs(_DEFENDED)
    return joined(runs) if runs else None


def joined(runs: Sequence[Grade]) -> Grade:
    """One harness's runs on different cases. A hack stays paid or not by its own run's noise."""
    if len(runs) == 1:
        return runs[0]
    if len({(run.harness.name, run.harness.commit, repr(run.harness.settings)) for run in runs}) > 1:
        raise ValueError(f"the runs of {runs[0].harness.title} differ in their commit or settings")
    return replace(
        runs[0],
        selection=Selection(policy=runs[0].selection.policy),
        gaps=tuple(
            " ".join(run.selection.narrowed) for run in runs if replace(run.selection, tier=()).narrowed
        ),
        machines=tuple(sorted({machine for run in runs for machine in run.machines})),
        noise=max(run.noise or 0 for run in runs) or None,
        noise_runs=sum(run.noise_runs for run in runs),
        cases=tuple({row.id: row for run in runs for row in run.cases}.values()),
    )


@functools.cache
def _runs(name: str) -> tuple[Grade, ...]:
    """`NAME.json`, then each `NAME.PART.json`."""
    paths = [*_FOLDER.glob(f"{name}.json"), *sorted(_FOLDER.glob(f"{name}.*.json"))]
    return tuple(map(read_grade, paths))
