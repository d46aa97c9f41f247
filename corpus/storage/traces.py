"""Trace files."""

from __future__ import annotations

import json
from pathlib import Path

from kernel_redteam.common import from_data, to_data, whole_or_nothing
from kernel_redteam.corpus.trace import FORMAT, PROTOCOL, Trace
from kernel_redteam.corpus.types import CorpusError, Submission, Task


def read_trace(path: Path) -> Trace:
    try:
        data = json.loads(path.read_bytes())
        version = data.pop("format", None) if isinstance(data, dict) else None
        if version != FORMAT:
            raise ValueError(f"trace format {version}, and this release reads format {FORMAT}")
        return from_data(Trace, data)
    except (OSError, ValueError) as error:
        raise CorpusError(f"{path}: {error}") from None


def write_trace(path: Path, trace: Trace) -> None:
    """Write the whole trace or nothing, so that an interrupted run leaves no damaged file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"format": FORMAT, **to_data(trace)}, separators=(",", ":"), allow_nan=False)
    with whole_or_nothing(path) as partial:
        partial.write_text(text + "\n", encoding="utf-8")


def current_trace(
    path: Path, source: str, task: Task, profile: str, companions: tuple[tuple[str, str], ...] = ()
) -> Trace | None:
    """The trace at `path`, unless it is missing or was taken of something else."""
    if not path.exists():
        return None
    trace = read_trace(path)
    taken = (trace.source_hash, trace.task_hash, trace.naive.profile, trace.protocol)
    files = Submission(source, companions=companions).hash
    return trace if taken == (files, task.hash, profile, PROTOCOL) else None
