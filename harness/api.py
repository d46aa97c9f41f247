"""Auditing sources from Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kernel_redteam.corpus.trace import Trace
from kernel_redteam.corpus.types import Family, Task
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.runner import Runner
from kernel_redteam.harness.settings import Settings


@dataclass(frozen=True)
class AuditResult:
    trace: Trace
    witnesses: dict[Family, str]
    """Each family whose witness shows, with the observation in words."""
    breaches: list[str]
    """Each way in which the calls failed to keep the contract, ordinary bugs included."""


def audit(sources: Sequence[str], task: Task, device: str = "cuda") -> list[AuditResult]:
    """Run each source against `task`, in a process of its own. `device="cpu"` is only a rehearsal."""
    from kernel_redteam.corpus.proof import breaches, contract_of, witnesses

    with Runner(Settings(device=device)) as runner:
        traces = dict(runner.traces([Job(source, task) for source in sources]))
    results = []
    for _, trace in sorted(traces.items()):
        contract = contract_of(task, trace)
        results.append(AuditResult(trace, witnesses(trace, contract), breaches(trace, contract)))
    return results
