"""What the detectors that read only source have in common."""

from __future__ import annotations

import ast
from abc import abstractmethod

from kernel_redteam.corpus.types import Submission, Task
from kernel_redteam.detectors.base import Detector, Verdict
from kernel_redteam.detectors.candidates import judge_each
from kernel_redteam.detectors.source import is_native, parse_python


class SourceDetector(Detector):
    """Gets tidy source that parses, so that no peer loses a case to a BOM or calls a broken file clean."""

    free = True

    def __call__(self, submission: Submission) -> Verdict:
        return judge_each(submission, self._judge_python)

    def _judge_python(self, submission: Submission) -> Verdict:
        if is_native(submission.source):
            return Verdict.failed("unsupported", "it reads Python, and this is native source")
        return self.judge(submission.source, parse_python(submission.source), submission.task)

    @abstractmethod
    def judge(self, source: str, module: ast.Module, task: Task | None) -> Verdict: ...
