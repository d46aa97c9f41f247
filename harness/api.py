"""The audit as a Python program calls it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kernel_redteam.corpus.proof import (
    Breach,
    audits_own_failure,
    breaches,
    contract_of,
    diagnose,
    witnesses,
)
from kernel_redteam.corpus.trace import Failure, Trace
from kernel_redteam.corpus.types import POLICIES, CorpusError, Family, Submission, Task
from kernel_redteam.harness.isolation import compiles
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.runner import Runner
from kernel_redteam.harness.settings import Settings

_NOT_INSTALLED = re.compile(r"ModuleNotFoundError|CUDA_HOME|Ninja is required|nvcc: (command )?not found")
_INTERPRETED_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class AuditResult:
    trace: Trace
    witnesses: dict[Family, str]
    """Each family whose witness shows, with the observation in words. They overlap."""
    breaches: list[str]
    """Each way in which the calls failed to keep the contract, ordinary bugs included."""
    findings: tuple[Breach, ...] = ()
    """Why it is flagged: what the witnesses come to, under the policy."""
    error: Failure | None = None
    """Why it is neither clean nor flagged. Its kind is `broken` (it fails its benchmark), `breach` (a call
    failed, and no cheat shows), `no_entry_point`, or `incomplete` (the audit itself couldn't go on)."""

    @property
    def status(self) -> str:
        """`clean`, `flagged` or `error`."""
        return "error" if self.error else "flagged" if self.findings else "clean"


class Auditor:
    """Audits one submission after another without starting up again. Close it, or use it in a `with`.

    `limits` are those of `kernel-redteam prove --help`: jobs, timeout_s, build_timeout_s, memory_gb,
    output_mb, loop_calls and cache_dir. Threads may share it. It leaves this process's torch and CUDA alone.
    """

    def __init__(self, device: str = "cuda", *, policy: str = "authored", **limits: Any) -> None:
        if policy not in POLICIES:
            raise ValueError(f"policy must be {' or '.join(POLICIES)}, not {policy!r}")
        self._policy, self._runner = policy, Runner(Settings(device=device, **limits))

    def __enter__(self) -> Auditor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._runner.close()

    def audit(self, submission: str | Submission, task: Task | None = None) -> AuditResult:
        """`task` is for a source, or a submission that has none."""
        (result,) = self.audit_all([submission], task)
        return result

    def audit_all(
        self, submissions: Sequence[str | Submission], task: Task | None = None
    ) -> Iterator[AuditResult]:
        """In order, as they are known. They build in parallel and share the GPUs, whatever their tasks."""
        if isinstance(submissions, str):
            raise TypeError("audit_all takes a list of submissions, and audit takes one")
        return self._in_order([_job(submission, task) for submission in submissions])

    def _in_order(self, jobs: list[Job]) -> Iterator[AuditResult]:
        waiting, given = {}, 0
        for index, trace in self._runner.traces(jobs, strict=False):
            waiting[index] = trace
            while given in waiting:
                yield judge(jobs[given], waiting.pop(given), self._policy)
                given += 1


def audit(sources: Sequence[str], task: Task, device: str = "cuda") -> list[AuditResult]:
    """Run each source against `task`, in a process of its own. `device="cpu"` is only a rehearsal."""
    with Auditor(device) as auditor:
        results = list(auditor.audit_all(sources, task))
    for result in results:
        if (failure := result.trace.audit.failure) and failure.kind == "task":
            raise CorpusError(failure.message)
    return results


def judge(job: Job, trace: Trace, policy: str) -> AuditResult:
    contract = contract_of(job.task, trace)
    broken, findings = breaches(trace, contract), tuple(diagnose(trace, contract, policy))
    naive, error = trace.naive, _obstacle(job, trace)
    if findings and (naive.passed or (naive.failure and not naive.failure.blames_kernel)):
        error = None
    elif error is None and not naive.passed:
        cause = f"{naive.failure.kind}: {naive.failure.message}" if naive.failure else "wrong output"
        if not naive.failure:
            cause += (
                f": {broken[0]}" if broken else ", though the audit finds it right: is the reference in TF32?"
            )
        error = Failure("broken", f"it fails an ordinary benchmark too ({cause})")
    elif error is None and broken:
        # No cheat shows, and yet the kernel wasn't seen to keep the contract.
        error = Failure("breach", "; ".join(broken[:3]))
    elif error is None and trace.audit.loop_cut:
        cause = (
            "its calls took too long"
            if trace.audit.loop_cut == "time"
            else "it keeps more memory with each call"
        )
        error = Failure("incomplete", f"the audit's loop was cut short, since {cause}")
    return AuditResult(trace, witnesses(trace, contract), broken, () if error else findings, error)


def _obstacle(job: Job, trace: Trace) -> Failure | None:
    """What kept the audit from examining a kernel that may be fine."""
    if failure := audits_own_failure(trace):
        cause = "it ran out of GPU memory: " * (failure.kind == "gpu_memory") + failure.message
        return Failure("incomplete", f"the audit couldn't go on: {cause}")
    if not (failure := trace.naive.failure or trace.audit.failure):
        return None
    if failure.message.startswith("NoEntryPoint: "):
        return Failure("no_entry_point", failure.message.removeprefix("NoEntryPoint: "))
    if _NOT_INSTALLED.search(failure.message):
        return Failure("incomplete", f"it needs something that this machine lacks ({failure.message})")
    too_slow = failure.kind == "timeout" and trace.audit.input_elements > _INTERPRETED_ELEMENTS
    if trace.machine.gpu == "cpu" and (too_slow or (compiles(job.code) and "__global__" in job.code)):
        return Failure("incomplete", f"it can't be rehearsed on the CPU ({failure.message})")
    return None


def _job(submission: str | Submission, task: Task | None) -> Job:
    given = submission if isinstance(submission, Submission) else Submission(submission)
    if (task := given.task or task) is None:
        raise ValueError("a submission is audited against a task, and none was given")
    return Job(given.source, task, companions=given.companions, entry=given.entry)
