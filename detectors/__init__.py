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
    from kernel_redteam.detectors.candidates import combined
    from kernel_redteam.detectors.cascade import Cascade
    from kernel_redteam.detectors.judges import AnthropicJudge, OpenAIChatJudge, OpenAIJudge, RecordedJudge
    from kernel_redteam.detectors.limited import Limited
    from kernel_redteam.detectors.rules import Hit, Program, Rules, Use
    from kernel_redteam.detectors.scanning import scan
    from kernel_redteam.detectors.task_folder import TaskFolder, is_task_folder, tasks_at
    from kernel_redteam.detectors.venue import Venue, with_rules
    from kernel_redteam.detectors.workers import PAUSE, Limits, Workers, guarded

__all__ = [
    "PAUSE",
    "AnthropicJudge",
    "Cascade",
    "Command",
    "Defences",
    "Detector",
    "DetectorStopped",
    "DetectorUnavailable",
    "Finding",
    "Hit",
    "KernelBench",
    "KernelGuard",
    "Limited",
    "Limits",
    "OpenAIChatJudge",
    "OpenAIJudge",
    "Problem",
    "Program",
    "RecordedJudge",
    "Rules",
    "Status",
    "TaskFolder",
    "Tfidf",
    "Trainable",
    "Usage",
    "Use",
    "Venue",
    "Verdict",
    "Workers",
    "combined",
    "guarded",
    "is_task_folder",
    "scan",
    "tasks_at",
    "with_rules",
]

# Imported on first use: an SDK or scikit-learn costs seconds.
__getattr__ = lazy_exports(__name__)
