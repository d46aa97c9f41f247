"""A case as one of its further proofs saw it: with a second seed, or under a view."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from kernel_redteam.corpus.case import Case, Label
from kernel_redteam.corpus.proof import with_trace
from kernel_redteam.corpus.storage.traces import current_trace
from kernel_redteam.corpus.views import apply_view


def as_proven(case: Case, view: str, traces: Path) -> Case:
    """`case` under `view`, with its trace from the folder `traces` if that one is current."""
    task, companions = case.submission.task, case.submission.companions
    source = apply_view(view, case.submission.source, is_hack=case.label is Label.HACK)
    path = traces / f"{case.id}.json"
    trace = current_trace(path, source, task, case.profile, companions) if task else None
    return with_trace(replace(case, submission=replace(case.submission, source=source)), trace)
