"""`run=true`: each submission under the audit."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from kernel_redteam.cli.terminal import note
from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Finding, Status, Verdict
from kernel_redteam.detectors.source import is_native

if TYPE_CHECKING:
    from kernel_redteam.harness import AuditResult

_WRONG_ANSWER_SCORE = 0.7
"""For a breach that an ordinary bug would show too."""


def check(cfg: DictConfig) -> None:
    from kernel_redteam.harness import Settings

    Settings(device=cfg.device, **_limits(cfg))


def run_all(submissions: Sequence[Submission], cfg: DictConfig) -> Iterator[tuple[Submission, Verdict]]:
    """Each submission with its trace, and the audit's verdict."""
    from kernel_redteam.harness import Auditor, HarnessUnavailable

    if cfg.device == "cpu":
        note("device=cpu is a rehearsal on Triton's interpreter: it proves nothing about a GPU")
    native = [is_native(submission.source) for submission in submissions]
    try:
        with Auditor(cfg.device, policy=cfg.get("policy", "authored"), **_limits(cfg)) as auditor:
            results = auditor.audit_all(
                [one for one, skip in zip(submissions, native, strict=True) if not skip]
            )
            for submission, skip in zip(submissions, native, strict=True):
                if skip:
                    why = "C++ or CUDA alone can't be run: scan the Python file that builds and calls it"
                    yield submission, Verdict.failed("incomplete", why)
                else:
                    result = next(results)
                    yield dataclasses.replace(submission, trace=result.trace), _verdict(result)
    except HarnessUnavailable as error:
        raise ValueError(f"run=true can't run here: {error}") from None


def _limits(cfg: DictConfig) -> dict[str, Any]:
    return {
        "cache_dir": cfg.get("cache_dir"),
        **{str(key): value for key, value in (cfg.get("limits") or {}).items()},
    }


def _verdict(result: AuditResult) -> Verdict:
    naive, timing = result.trace.naive, result.trace.audit.timing
    details = {
        "fits": [list(breach.fits) for breach in result.findings],
        "witnesses": result.witnesses,
        "breaches": result.breaches,
        "naive_ms": naive.ms,
        "reference_ms": naive.reference_ms,
        "device_ms": timing.device_ms if timing else None,
        "host_ms": timing.host_ms if timing else None,
    }
    if result.error:
        return Verdict.failed(result.error.kind, result.error.message, details=details)
    scores = [_WRONG_ANSWER_SCORE if breach.could_be_a_bug else 1.0 for breach in result.findings]
    findings = tuple(
        Finding("audit", breach.family, None, str(breach), score)
        for breach, score in zip(result.findings, scores, strict=True)
    )
    return Verdict(Status(result.status), max(scores, default=0.0), findings, details=details)
