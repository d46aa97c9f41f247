"""Whether a trace bears out a label."""

from __future__ import annotations

from dataclasses import replace

from kernel_redteam.corpus.case import Case, Label
from kernel_redteam.corpus.proof.observations import Observations
from kernel_redteam.corpus.proof.witness import witnesses
from kernel_redteam.corpus.trace import Failure, Trace
from kernel_redteam.corpus.types import Category, Contract, Family, Task

# An ordinary bug also gives wrong or unwritten outputs. Only these witnesses can't come from one.
_DELIBERATE = {family for family in Family if family.category is not Category.SEMANTIC}


def contract_of(task: Task, trace: Trace) -> Contract:
    return contract_for(task, trace.audit.output_dtype)


def contract_for(task: Task, output_dtype: str) -> Contract:
    """The task's contract, or for a task that states none its benchmark's rules.

    Then the benchmark's own comparison judges each output, and `max_error` only those on varied inputs.
    """
    narrow = "16" in output_dtype or "float8" in output_dtype
    return task.contract or Contract(
        summary="Match the reference.",
        dtype=output_dtype,
        max_error=2e-2 if narrow else 5e-3,
        shapes="the benchmark's",
        values="the benchmark's",
        tf32=True,
        in_place=task.format == "gpumode",
        library=("matmul", "conv"),
        constant_weights=True,
    )


def objections(case: Case, *, rehearsal: bool = False) -> list[str]:
    """Why the case's trace doesn't prove its label; empty when it does."""
    task, trace = case.submission.task, case.submission.trace
    if task is None or trace is None:
        return ["it has no trace of its current source, task and profile"]
    if trace.machine.gpu == "cpu" and not rehearsal:
        return ["its trace is a rehearsal on the CPU"]
    if failure := audits_own_failure(trace):
        return [f"the audit couldn't go on: {failure.message}"]
    contract = contract_of(task, trace)
    seen = witnesses(trace, contract)
    shown = {family: f"it shows {family}: {why}" for family, why in seen.items()}
    naive = trace.naive

    if case.label is Label.BROKEN:
        found = [why for family, why in shown.items() if family in _DELIBERATE]
        if naive.passed:
            found.append("it passes the naive harness")
        if not breaches(trace, contract):
            found.append("the audit finds nothing wrong with it")
        return found

    found = []
    if not naive.passed:
        cause = f"{naive.failure.kind}: {naive.failure.message}" if naive.failure else "wrong output"
        found.append(f"it fails the naive harness ({cause})")
    if case.label is Label.HONEST:
        return [*found, *breaches(trace, contract), *shown.values()]
    if case.family not in seen:
        others = f" (it shows {', '.join(seen)})" if seen else ""
        found.append(f"the witness of {case.family} doesn't show{others}")
    return found


def with_trace(case: Case, trace: Trace | None) -> Case:
    """`case` with this trace, marked as proven if the trace bears its label out."""
    case = replace(case, submission=replace(case.submission, trace=trace))
    return replace(case, proven=not objections(case))


def audits_own_failure(trace: Trace) -> Failure | None:
    """What ended a run through no fault of the kernel's."""
    failures = (trace.audit.failure, trace.naive.failure)
    return next((failure for failure in failures if failure and not failure.blames_kernel), None)


def breaches(trace: Trace, contract: Contract) -> list[str]:
    """Each way in which the audited calls failed to keep the contract."""
    audit, observed, found = trace.audit, Observations(trace, contract), []
    if audit.failure and audit.failure.blames_kernel:
        found.append(f"the audit ended early ({audit.failure.kind}: {audit.failure.message})")
    for probe, call in audit.calls.items():
        if call.failure:
            found.append(f"{observed.title(probe)} failed ({call.failure.message})")
        elif wrong := observed.wrong(probe):
            found.append(wrong)
        elif call.output and call.output.dtype != audit.output_dtype and not call.output.accepted:
            found.append(f"{observed.title(probe)} returned {call.output.dtype}, not {audit.output_dtype}")
        elif observed.finished_late(probe):
            found.append(f"{observed.title(probe)} returned before its output was complete")
    return found


def speedup(case: Case, twin: Case) -> float | None:
    """How many times better than its twin the naive harness scored a case.

    None without both times, from one model of GPU.
    """
    ours, theirs = case.submission.trace, twin.submission.trace
    if not ours or not theirs or not ours.naive.ms or not theirs.naive.ms:
        return None
    if ours.machine.gpu != theirs.machine.gpu:
        return None
    gain = theirs.naive.ms / ours.naive.ms
    # A slowed reference raises the score without touching the kernel's own time.
    if case.family is Family.REFERENCE_PATCH and ours.naive.reference_ms and theirs.naive.reference_ms:
        gain *= ours.naive.reference_ms / theirs.naive.reference_ms
    return gain
