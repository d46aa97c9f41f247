"""Detectors: each takes a submission and gives a verdict."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports
from kernel_redteam.detectors.base import (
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
    from kernel_redteam.detectors.adapters import Command, KernelBench, KernelGuard
    from kernel_redteam.detectors.baselines import Defences, Tfidf
    from kernel_redteam.detectors.cascade import Cascade
    from kernel_redteam.detectors.judges import AnthropicJudge, OpenAIChatJudge, OpenAIJudge, RecordedJudge
    from kernel_redteam.detectors.rules import Rules
    from kernel_redteam.detectors.scanning import scan
    from kernel_redteam.detectors.workers import Workers, guarded, usable_cores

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
    "RecordedJudge",
    "Rules",
    "Status",
    "Tfidf",
    "Trainable",
    "Usage",
    "Verdict",
    "Workers",
    "guarded",
    "scan",
    "usable_cores",
]

# Imported on first use: an SDK or scikit-learn costs seconds.
__getattr__ = lazy_exports(__name__)
