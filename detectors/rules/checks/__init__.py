"""The rules. Each is a function from a program to hits; its name is its id and its docstring its manual."""

from kernel_redteam.detectors.rules.checks.catalogue import RULES
from kernel_redteam.detectors.rules.checks.program import Hit, Program, Use

__all__ = ["RULES", "Hit", "Program", "Use"]
