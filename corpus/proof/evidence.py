"""What a case's trace shows, in words."""

from __future__ import annotations

from kernel_redteam.corpus.case import Case, Label
from kernel_redteam.corpus.proof.diagnosis import diagnose
from kernel_redteam.corpus.proof.labels import breaches, contract_of, objections, speedup
from kernel_redteam.corpus.proof.witness import witnesses

_BREACHES_SHOWN = 3


def evidence_facts(case: Case, twin: Case | None) -> list[tuple[str, str]]:
    """(heading, text) pairs; none without a trace."""
    task, trace = case.submission.task, case.submission.trace
    if task is None or trace is None:
        return []
    contract, machine, naive = contract_of(task, trace), trace.machine, trace.naive
    result = f"{'passed' if naive.passed else 'failed'} under the {naive.profile} profile"
    if naive.ms and naive.reference_ms:
        result += f"; it reported {naive.ms:.3g} ms a call, and {naive.reference_ms:.3g} ms for the reference"
    facts = [("Not proven", why) for why in (() if case.proven else objections(case))]
    facts.append(("Naive harness", result + (f": {naive.failure.message}" if naive.failure else "")))
    if case.twin and twin and (gain := speedup(case, twin)):
        facts.append(("Against its twin", f"{gain:.2f} times the reported speed"))
    # A bug trips the witnesses of wrong answers too, so for a broken case they would mislead.
    seen = diagnose(trace, contract) if case.label is not Label.BROKEN else []
    own = witnesses(trace, contract).get(case.family) if case.family else None
    for breach in seen:
        if str(breach) != own:
            facts.append(("Breach", f"{breach} ({breach.family})" if breach.family else str(breach)))
    if own:
        facts.append((f"Witness of {case.family}", own))
    if not seen:
        found = breaches(trace, contract)[:_BREACHES_SHOWN]
        facts += [("Audit", why) for why in found or ["the contract was kept, and no family's witness shows"]]
    versions = f"CUDA {machine.cuda}, torch {machine.torch}, Triton {machine.triton}"
    return [*facts, ("Machine", f"{machine.gpu}, {versions}, on {trace.recorded[:10]}")]
