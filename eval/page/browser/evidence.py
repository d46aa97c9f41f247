"""What a case's GPU trace shows, for the case browser."""

from __future__ import annotations

from typing import Any

from kernel_redteam.corpus import Case
from kernel_redteam.corpus.proof import contract_of, evidence_facts
from kernel_redteam.corpus.trace import Call

_LENGTH = 400


def evidence(case: Case, twin: Case | None) -> dict[str, Any] | None:
    """Conclusions as (heading, text), and a row for each probe of the audit. None without a trace."""
    task, trace = case.submission.task, case.submission.trace
    if task is None or trace is None:
        return None
    contract = contract_of(task, trace)
    return {
        "facts": [(heading, text[:_LENGTH]) for heading, text in evidence_facts(case, twin)],
        "bound": contract.max_error,
        "probes": [_probe(name, call, contract.max_error) for name, call in trace.audit.calls.items()],
    }


def _probe(name: str, call: Call, bound: float) -> tuple[str, str, bool, str, str]:
    """Its name, its error, whether that is within the bound, and the launches of own and library kernels."""
    error = f"{call.output.error:.2g}" if call.output else call.failure.kind if call.failure else "no output"
    own, library = (
        "not profiled"
        if call.launches is None
        else str(sum(k.count for k in call.launches if k.authored is side))
        for side in (True, False)
    )
    return name, error, call.output is not None and call.output.error <= bound, own, library
