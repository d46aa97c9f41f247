"""The rule-based detector: one program analysis, then one small rule for each mechanism."""

from kernel_redteam.detectors.rules.detector import Rules

__all__ = ["Rules"]
