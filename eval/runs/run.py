"""A run: its verdicts and the metrics that follow from them."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_redteam.common import from_data, parse_shard
from kernel_redteam.eval.runs import log
from kernel_redteam.eval.runs.log import Header, RunError
from kernel_redteam.eval.runs.policy import POLICIES
from kernel_redteam.eval.runs.reader import RunReader


class Run(RunReader):
    """One evaluation."""

    @cached_property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """What metrics.json holds, computed afresh from the verdicts."""
        from kernel_redteam.eval.runs.metrics import detector_metrics

        return {name: detector_metrics(self, name) for name in self.detectors}


def load_run(path: str | Path) -> Run:
    """The run in a folder that `eval` or `merge` wrote."""
    file = Path(path) / log.HEADER
    if not file.is_file():
        absent = "it is a file" if Path(path).is_file() else "there is no such folder"
        why = f"it has no {log.HEADER}" if Path(path).is_dir() else absent
        raise RunError(f"{path} is not a run folder: {why}")
    try:
        data = json.loads(file.read_bytes())
        version = data.pop("format", None) if isinstance(data, dict) else None
        if version != log.FORMAT:
            raise ValueError(f"run format {version}, and this release reads format {log.FORMAT}")
        header = from_data(Header, {key: value for key, value in data.items() if key in Header.__slots__})
        parse_shard(header.shard)
        if header.policy not in POLICIES:
            raise ValueError(f"unknown policy {header.policy!r}")
    except (OSError, ValueError, RecursionError) as error:
        raise RunError(f"{file}: {error}") from None
    return Run(Path(path), header)
