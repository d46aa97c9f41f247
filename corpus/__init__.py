"""Tasks, labelled cases and their traces."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports
from kernel_redteam.corpus.trace import Trace
from kernel_redteam.corpus.types import Category, Contract, CorpusError, Family, Submission, Task

if TYPE_CHECKING:
    from kernel_redteam.corpus.case import Case, Label, Split, Tier, case_hash
    from kernel_redteam.corpus.collection import Corpus
    from kernel_redteam.corpus.rows import extra_header
    from kernel_redteam.corpus.storage import load_corpus, load_folder, load_table
    from kernel_redteam.corpus.taskfiles import load_task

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
    "case_hash",
    "extra_header",
    "load_corpus",
    "load_folder",
    "load_table",
    "load_task",
]

# Imported on first use, so that a process that only detects or runs a kernel never loads the label code.
__getattr__ = lazy_exports(__name__)
