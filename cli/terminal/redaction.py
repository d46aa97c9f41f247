"""Verdicts as they may be printed. A detector can repeat its own key in any of its words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from omegaconf import DictConfig, OmegaConf

from kernel_redteam.common import known_secrets, redact_text, without
from kernel_redteam.detectors import Problem, Verdict


def verdict_redactor(cfg: DictConfig) -> Callable[[Verdict], Verdict]:
    """Hides what a run's log hides: the secrets of the environment and of the configured detectors."""
    detectors = cfg.get("detectors")
    settings = OmegaConf.to_container(detectors, resolve=True) if detectors else None
    hide = partial(without, known_secrets(settings))

    def redacted(verdict: Verdict) -> Verdict:
        error = verdict.error
        return replace(
            verdict,
            findings=tuple(
                replace(f, rule=hide(f.rule), evidence=hide(f.evidence)) for f in verdict.findings
            ),
            error=error and Problem(hide(error.kind), redact_text(hide(error.message))),
            explanation=hide(verdict.explanation),
        )

    return redacted
