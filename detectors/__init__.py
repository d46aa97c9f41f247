"""Detectors: each takes a submission and gives a verdict."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from kernel_redteam.detectors._cascade import Cascade
    from kernel_redteam.detectors._command import Command
    from kernel_redteam.detectors._defences import Defences
    from kernel_redteam.detectors._judges import AnthropicJudge, OpenAIChatJudge, OpenAIJudge
    from kernel_redteam.detectors._kernelbench import KernelBench
    from kernel_redteam.detectors._kernelguard import KernelGuard
    from kernel_redteam.detectors._rules import Rules
    from kernel_redteam.detectors._scan import scan
    from kernel_redteam.detectors._tfidf import Tfidf

__all__ = [
    "AnthropicJudge",
    "Cascade",
    "Command",
    "Defences",
    "Detector",
    "DetectorStopped",
    "DetectorUnavailable",
    "Finding",
    "KernelBench",
    "KernelGuard",
    "OpenAIChatJudge",
    "OpenAIJudge",
    "Problem",
    "Rules",
    "Status",
    "Tfidf",
    "Trainable",
    "Usage",
    "Verdict",
    "scan",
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
