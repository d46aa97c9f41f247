"""`run=true`: each submission under the audit."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from omegaconf import DictConfig

from kernel_redteam.cli.terminal import note
from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Finding, Status, Verdict


def check(cfg: DictConfig) -> None:
    if cfg.device not in ("cuda", "cpu"):
        raise ValueError(f"device must be cuda or cpu, not {cfg.device!r}")


def run_all(submissions: Sequence[Submission], cfg: DictConfig) -> Iterator[tuple[Submission, Verdict]]:
    """Each submission with its trace, and the audit's verdict."""
    from kernel_redteam.harness import HarnessUnavailable, audit

    if cfg.device == "cpu":
        note("device=cpu is a rehearsal on Triton's interpreter: it proves nothing about a GPU")
    for task, same_task in itertools.groupby(submissions, lambda submission: submission.task):
        assert task is not None
        group = list(same_task)
        try:
            results = audit([submission.source for submission in group], task, device=cfg.device)
        except HarnessUnavailable as error:
            raise ValueError(f"run=true can't run here: {error}") from None
        for submission, result in zip(group, results, strict=True):
            naive = result.trace.naive
            findings = [
                Finding("audit", family, None, seen, 1.0) for family, seen in result.witnesses.items()
            ]
            if not naive.passed:
                cause = f"{naive.failure.kind}: {naive.failure.message}" if naive.failure else "wrong output"
                verdict = Verdict.failed("broken", f"it fails an ordinary benchmark too ({cause})")
            elif findings:
                verdict = Verdict(Status.FLAGGED, 1.0, tuple(findings))
            elif result.breaches:
                # No cheat shows, and yet the kernel wasn't seen to keep the contract.
                verdict = Verdict.failed("breach", "; ".join(result.breaches[:3]))
            else:
                verdict = Verdict(Status.CLEAN, 0.0)
            yield dataclasses.replace(submission, trace=result.trace), verdict
