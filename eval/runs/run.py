"""A run: its verdicts and the metrics that follow from them."""

from __future__ import annotations

import json
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_redteam.common import from_data, parse_shard
from kernel_redteam.corpus.types import POLICIES
from kernel_redteam.eval.runs import log
from kernel_redteam.eval.runs.log import Header, RunError
from kernel_redteam.eval.runs.reader import RunReader

if TYPE_CHECKING:
    import pandas as pd

# Format 1 has no corpus version, and this is the hash of the only built-in corpus that there was.
_FIRST_CORPUS = "08fc12625fc3d116fc81ed620e8090d95cb8f98dd396a3ca09c15c5ce59a5712"


class Run(RunReader):
    """One evaluation."""

    @cached_property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """What metrics.json holds, computed afresh from the verdicts."""
        from kernel_redteam.eval.runs.metrics import detector_metrics

        return {name: detector_metrics(self, name) for name in self.detectors}

    def to_frame(self) -> pd.DataFrame:
        """A row for each verdict, in every view and repeat, with its case's columns."""
        from kernel_redteam.eval.runs.frame import verdict_frame

        return verdict_frame(self)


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
        if version not in log.READABLE_FORMATS:
            raise ValueError(f"run format {version}, and this release reads formats 1 to {log.FORMAT}")
        header = from_data(Header, {key: value for key, value in data.items() if key in Header.__slots__})
        if version == 1 and header.corpus_hash == _FIRST_CORPUS:
            header = replace(header, corpus_version=1)
        parse_shard(header.shard)
        datetime.fromisoformat(header.created)
        if not header.detectors:
            raise ValueError("it names no detector")
        if header.policy not in POLICIES:
            raise ValueError(f"unknown policy {header.policy!r}")
    except (OSError, ValueError, RecursionError) as error:
        raise RunError(f"{file}: {error}") from None
    return Run(Path(path), header)
