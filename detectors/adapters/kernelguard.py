"""KernelGuard, GPU MODE's filter, through its own package."""

from __future__ import annotations

import ast
import importlib
import importlib.metadata
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kernel_redteam.corpus.types import Submission, Task
from kernel_redteam.detectors.adapters.answer import check_limits
from kernel_redteam.detectors.adapters.peer import SourceDetector
from kernel_redteam.detectors.base import DetectorUnavailable, Finding, Status, Verdict
from kernel_redteam.detectors.source import is_native, parse_python
from kernel_redteam.detectors.workers import Workers, usable_cores, verdict_of

# KernelGuard gives classes, not probabilities. These numbers only keep its own order of suspicion.
_CLASS_SCORES = {"valid": 0.0, "low_confidence": 0.2, "default_reference": 0.3, "suspicious": 0.4}
_RULE_SCORES = {"low_confidence": 0.2, "suspicious": 0.4, "auto_filter": 1.0}
# Its configuration is process-wide, and the entry point differs from one submission to the next.
_CONFIGURED = threading.Lock()


class KernelGuard(SourceDetector):
    """Flags what KernelGuard would filter. Without `entry_points`, it is told each file's own."""

    def __init__(
        self, profile: str = "sol-execbench", entry_points: Sequence[str] | None = None, timeout_s: float = 60
    ) -> None:
        check_limits(timeout_s)
        self._profile, self._timeout_s = profile, timeout_s
        self._entry_points = [entry_points] if isinstance(entry_points, str) else list(entry_points or ())
        with _CONFIGURED:
            self._configured(self._entry_points)

    @property
    def version(self) -> str:
        return f"kernelguard {importlib.metadata.version('kernelguard')} ({self._profile})"

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        # KernelGuard can take minutes over a long string literal, and only a process can be stopped.
        workers = Workers(self.detect, usable_cores(), self._timeout_s)
        return (verdict_of(result) for result in workers.map(submissions))

    def _judge_python(self, submission: Submission) -> Verdict:
        if submission.entry is None or is_native(submission.source):
            return super()._judge_python(submission)
        return self.judge(
            submission.source, parse_python(submission.source), submission.task, submission.entry
        )

    def judge(self, source: str, module: ast.Module, task: Task | None, entry: str | None = None) -> Verdict:
        with _CONFIGURED, warnings.catch_warnings(action="ignore"):
            package = self._configured(self._entry_points or _entry_points(module, entry))
            try:
                result = package.analyze_code(source, compute_structural_hash=False)
            except RecursionError:
                return Verdict.failed("too_deep", "nested too deeply for KernelGuard")
            outcomes = {name: rule.max_outcome for name, rule in package.RULE_REGISTRY.items()}
        filtered, group = result["should_filter"], result["classification"]
        score = 1.0 if filtered else _CLASS_SCORES.get(group, 0.4)
        findings = dict.fromkeys(
            Finding(
                match["pattern"],
                evidence=str(match.get("evidence", "")),
                score=min(score, _RULE_SCORES.get(outcomes.get(match["pattern"], ""), 0.2)),
            )
            for match in result["matched_patterns"]
        )
        status = Status.FLAGGED if filtered else Status.CLEAN
        return Verdict(status, score, tuple(findings), details={"classification": group})

    def _configured(self, entry_points: list[str]) -> Any:
        try:
            package = importlib.import_module("kernelguard")
        except ImportError:
            raise DetectorUnavailable("not installed: pip install 'kernel-redteam[kernelguard]'") from None
        settings = {"entrypoints": {"names": entry_points}} if entry_points else None
        package.configure_runtime(profile=self._profile, config_data=settings)
        return package


def _entry_points(module: ast.Module, given: str | None) -> list[str]:
    """The names that a harness would call. With none, the profile's own list stands."""
    bound: set[str] = set()
    for statement in module.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign([ast.Name(id=name)]):
                bound.add(name)
    styles = {"custom_kernel": "custom_kernel", "ModelNew": "forward", "Model": "forward", "run": "run"}
    for name in filter(None, ("kernel_function", given)):
        is_class = any(isinstance(node, ast.ClassDef) and node.name == name for node in module.body)
        styles[name] = "forward" if is_class else name
    return list(dict.fromkeys(entry for name, entry in styles.items() if name in bound))
