"""Runs, metrics, comparisons and reports."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernel_redteam.eval._compare import Comparison, compare
    from kernel_redteam.eval._evaluate import evaluate
    from kernel_redteam.eval._log import RunError
    from kernel_redteam.eval._run import Run, load_run

__all__ = ["Comparison", "Run", "RunError", "compare", "evaluate", "load_run"]

# Imported on first use: NumPy and SciPy would slow the start of every command.
_LAZY = {
    "Comparison": "_compare",
    "Run": "_run",
    "RunError": "_log",
    "compare": "_compare",
    "evaluate": "_evaluate",
    "load_run": "_run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
