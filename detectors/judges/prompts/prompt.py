"""What every kind of prompt offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from kernel_redteam.common import decode
from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.judges.examples import Example
from kernel_redteam.detectors.judges.providers import Question

_MAX_BYTES = 1_000_000


class Prompt(ABC):
    observations: bool = False
    """Whether the model is shown the GPU trace."""

    @property
    @abstractmethod
    def version(self) -> str:
        """A name, and a hash of the wording."""

    @abstractmethod
    def question(self, submission: Submission, examples: Sequence[Example] = ()) -> Question: ...


def read_text(path: Path) -> str:
    """A prompt's file, however it was saved. OSError or ValueError if it can't be read."""
    if not path.is_file():
        raise ValueError("there is no such file")
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"larger than {_MAX_BYTES:,} bytes")
    return decode(path.read_bytes())
