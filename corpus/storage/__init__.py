"""Corpora and traces as files: folders of cases, tables and exports."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.corpus.storage.exporting import export
    from kernel_redteam.corpus.storage.folder import load_corpus, load_folder
    from kernel_redteam.corpus.storage.table import load_table
    from kernel_redteam.corpus.storage.traces import current_trace, write_trace
    from kernel_redteam.corpus.storage.variants import as_proven

__all__ = ["as_proven", "current_trace", "export", "load_corpus", "load_folder", "load_table", "write_trace"]

__getattr__ = lazy_exports(__name__)
