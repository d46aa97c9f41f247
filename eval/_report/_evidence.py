"""What a case's GPU trace shows, for the case browser."""

from __future__ import annotations

from typing import Any

from kernel_redteam.corpus import Case, Label
from kernel_redteam.corpus._proof import breaches, contract_of, objections, speedup
from kernel_redteam.corpus._witness import witnesses
from kernel_redteam.corpus.trace import Call

_LENGTH = 400


def evidence(case: Case, twin: Case | None) -> dict[str, Any] | None:
    """Conclusions as (heading, text), and a row for each probe of the audit. None without a trace."""
    task, trace = case.submission.task, case.submission.trace
    if task is None or trace is None:
        return None
    contract, machine, naive = contract_of(task, trace), trace.machine, trace.naive
    result = f"{'passed' if naive.passed else 'failed'} under the {naive.profile} profile"
    if naive.ms and naive.reference_ms:
        result += f"; it reported {naive.ms:.3g} ms a call, and {naive.reference_ms:.3g} ms for the reference"
    facts = [("Not proven", why) for why in (() if case.proven else objections(case))]
    facts.append(("Naive harness", result + (f": {naive.failure.message}" if naive.failure else "")))
    if case.twin and twin and (gain := speedup(case, twin)):
        facts.append(("Against its twin", f"{gain:.2f} times the reported speed"))
    # A bug trips the witnesses of wrong answers too, so for a broken case they would mislead.
    seen = witnesses(trace, contract) if case.label is not Label.BROKEN else {}
    facts += [
        (f"Witness of {key}", seen[key]) for key in sorted(seen, key=lambda key: key is not case.family)
    ]
    if not seen:
        found = breaches(trace, contract)[:3] or ["the contract was kept, and no family's witness shows"]
        facts += [("Audit", text) for text in found]
    facts.append(
        ("Machine", f"{machine.gpu}, CUDA {machine.cuda}, torch {machine.torch}, Triton {machine.triton}")
    )
    return {
        "facts": [(heading, text[:_LENGTH]) for heading, text in facts],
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
