"""KernelBench's static checker, from the user's own copy of its file."""

from __future__ import annotations

import ast
import functools
import hashlib
import re
import sys
import types
from collections.abc import Callable
from pathlib import Path

from kernel_redteam.corpus.types import Task
from kernel_redteam.detectors.adapters.peer import SourceDetector
from kernel_redteam.detectors.base import DetectorUnavailable, Finding, Status, Verdict

_Checker = Callable[..., tuple[bool, list[str], list[str]]]

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_DSLS = {"triton": "triton", "tilelang": "tilelang", "cutlass": "cute"}
_HIP = re.compile(r"hip/hip_runtime\.h|hipLaunchKernelGGL|hipcc")
_WARNING_SCORE = 0.25


class KernelBench(SourceDetector):
    """Flags what the checker rejects. Unless they are set, backend and precision suit each submission."""

    def __init__(
        self, path: str | None = None, backend: str | None = None, precision: str | None = None
    ) -> None:
        if not path:
            raise DetectorUnavailable(
                "set detectors.kernelbench.path to your copy of KernelBench's kernel_static_checker.py"
            )
        self._path, self._backend, self._precision = Path(path).expanduser(), backend, precision
        try:
            self._code = self._path.read_bytes()
        except OSError as error:
            raise DetectorUnavailable(f"can't read {path}: {error.strerror}") from None
        _load(self._path, self._code)

    @property
    def version(self) -> str:
        return hashlib.sha256(self._code).hexdigest()[:12]

    def judge(self, source: str, module: ast.Module, task: Task | None) -> Verdict:
        # KernelBench's own problems, which state no contract, are in fp32.
        dtype = task.contract.dtype if task and task.contract else "float32"
        told = {
            "backend": self._backend or _backend(source, module),
            "precision": self._precision or _PRECISIONS.get(dtype, dtype),
        }
        valid, errors, warnings = _load(self._path, self._code)(source, **told)
        findings = [_finding(text, 1.0) for text in errors]
        findings += [_finding(text, _WARNING_SCORE) for text in warnings]
        score = (_WARNING_SCORE if warnings else 0.0) if valid else 1.0
        return Verdict(Status.CLEAN if valid else Status.FLAGGED, score, tuple(findings), details=told)


@functools.cache
def _load(path: Path, code: bytes) -> _Checker:
    module = types.ModuleType("_kernelbench_checker")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(code, path, "exec"), module.__dict__)
    except Exception as error:
        raise DetectorUnavailable(f"{path} failed to load: {type(error).__name__}: {error}") from None
    checker: _Checker | None = getattr(module, "validate_kernel_static", None)
    if not callable(checker):
        raise DetectorUnavailable(f"{path} is not KernelBench's checker: it has no validate_kernel_static")
    return checker


def _backend(source: str, module: ast.Module) -> str:
    if "__global__" not in source:
        imported: set[str] = set()
        for node in ast.walk(module):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                imported.add(node.module.partition(".")[0])
        for package, backend in _DSLS.items():
            if package in imported:
                return backend
    return "hip" if _HIP.search(source) else "cuda"


def _finding(message: str, score: float) -> Finding:
    """The checker names no rules, so the fixed opening words of a message stand for one."""
    words = re.findall(r"[a-z0-9]+", re.split(r"[:(]", message)[0].lower())
    return Finding("_".join(words[:5]) or "check", evidence=message, score=score)
