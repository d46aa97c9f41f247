"""The target of `corpus=folder`."""

from __future__ import annotations

from pathlib import Path

from kernel_redteam.corpus._case import Corpus
from kernel_redteam.corpus._load import load_corpus
from kernel_redteam.corpus.types import CorpusError


def load_folder(path: str | Path | None) -> Corpus:
    """Unlike `load_corpus`, this never falls back on the built-in corpus."""
    if not path:
        raise CorpusError("corpus=folder needs corpus.path=FOLDER")
    if Path(path).is_file():
        raise CorpusError(f"{path} is a file; a table is read with corpus=file")
    return load_corpus(path)
