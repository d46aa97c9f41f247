"""Detectors: each takes a submission and gives a verdict."""

from __future__ import annotations

import importlib
from typing import Any

from kernel_redteam.detectors._base import (
    Detector,
    DetectorStopped,
    DetectorUnavailable,
    Finding,
    Problem,
    Status,
    Trainable,
    Usage,
    Verdict,
)

__all__ = [
    "Detector",
    "DetectorStopped",
    "DetectorUnavailable",
    "Finding",
    "Problem",
    "Status",
    "Trainable",
    "Usage",
    "Verdict",
]

# Imported on first use: an SDK or scikit-learn costs seconds.
_LAZY = {
    "AnthropicJudge": "_judges",
    "Cascade": "_cascade",
    "Command": "_command",
    "Defences": "_defences",
    "KernelBench": "_kernelbench",
    "KernelGuard": "_kernelguard",
    "OpenAIChatJudge": "_judges",
    "OpenAIJudge": "_judges",
    "Rules": "_rules",
    "Tfidf": "_tfidf",
    "scan": "_scan",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
