"""What the detectors that read only source have in common."""

from __future__ import annotations

import ast
from abc import abstractmethod

from kernel_redteam.corpus.types import Submission, Task
from kernel_redteam.detectors.base import Detector, Verdict
from kernel_redteam.detectors.source import SourceError, tidy_and_parse


class SourceDetector(Detector):
    """Gets tidy source that parses, so that no peer loses a case to a BOM or calls a broken file clean."""

    def __call__(self, submission: Submission) -> Verdict:
        try:
            source, module = tidy_and_parse(submission.source)
        except SourceError as error:
            return Verdict.failed(error.kind, error.message)
        return self.judge(source, module, submission.task)

    @abstractmethod
    def judge(self, source: str, module: ast.Module, task: Task | None) -> Verdict: ...
