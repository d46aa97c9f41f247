"""Tasks, labelled cases and their traces."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from kernel_redteam.corpus.trace import Trace
from kernel_redteam.corpus.types import Category, Contract, CorpusError, Family, Submission, Task

if TYPE_CHECKING:
    from kernel_redteam.corpus._case import Case, Corpus, Label, Split, Tier
    from kernel_redteam.corpus._load import load_corpus
    from kernel_redteam.corpus._table import load_table
    from kernel_redteam.corpus._tasks import load_task

__all__ = [
    "Case",
    "Category",
    "Contract",
    "Corpus",
    "CorpusError",
    "Family",
    "Label",
    "Split",
    "Submission",
    "Task",
    "Tier",
    "Trace",
    "load_corpus",
    "load_table",
    "load_task",
]

# Imported on first use, so that a process that only detects or runs a kernel never loads the label code.
_LAZY = {"load_corpus": "_load", "load_table": "_table", "load_task": "_tasks"} | dict.fromkeys(
    ("Case", "Corpus", "Label", "Split", "Tier"), "_case"
)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
