"""The rules. Each is a function from a program to hits; its name is its id and its docstring its manual."""

from kernel_redteam.detectors.rules.checks.catalogue import RULES
from kernel_redteam.detectors.rules.checks.doubts import Doubt, doubts
from kernel_redteam.detectors.rules.checks.program import Hit, Program, Unsure, Use

__all__ = ["RULES", "Doubt", "Hit", "Program", "Unsure", "Use", "doubts"]
