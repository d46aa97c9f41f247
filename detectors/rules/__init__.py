"""The rule-based detector: one program analysis, then one small rule for each mechanism."""

from kernel_redteam.detectors.rules.checks import Hit, Program, Use
from kernel_redteam.detectors.rules.detector import Rules

__all__ = ["Hit", "Program", "Rules", "Use"]
