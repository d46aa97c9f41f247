"""Any Python callable as a detector."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from kernel_redteam.common import known_secrets
from kernel_redteam.corpus.types import Submission, content_hash
from kernel_redteam.detectors.adapters.answer import as_verdict, check_limits
from kernel_redteam.detectors.base import Detector, Verdict
from kernel_redteam.detectors.candidates import judge_each
from kernel_redteam.detectors.workers import Workers, verdict_of


def as_detector(obj: Any, /, **settings: Any) -> Detector:
    """The detector that a `_target_` stands for.

    A `Detector` class is built from the settings and used as it is. Any other class, or a function that
    takes only settings, is called with them to make the callable. A function of a submission gets them as
    keywords. `timeout_s` and `workers` belong to the wrapper.
    """
    if isinstance(obj, Detector):
        return obj
    if isinstance(obj, type) and issubclass(obj, Detector):
        return obj(**settings)
    limits = {key: settings.pop(key) for key in ("timeout_s", "workers") if key in settings}
    version, secrets = _version(obj, settings), known_secrets(settings)
    if isinstance(obj, type) or (callable(obj) and not _takes_submission(obj, settings)):
        obj, settings = obj(**settings), {}
        if isinstance(obj, Detector):
            return obj
    if not callable(obj):
        raise TypeError(f"a detector must be callable with a submission, and a {type(obj).__name__} is not")
    return _Isolated(functools.partial(obj, **settings), version, secrets, **limits)


class _Isolated(Detector):
    """Runs a function in a process of its own, which is the only way to survive its hang or hard crash."""

    def __init__(
        self,
        function: Callable[[Submission], object],
        version: str,
        secrets: list[str],
        timeout_s: float = 30,
        workers: int = 1,
    ) -> None:
        check_limits(timeout_s, workers)
        self._version = version
        self._workers = Workers(functools.partial(_ask, function), workers, timeout_s, secrets=secrets)

    @property
    def version(self) -> str:
        return self._version

    def __call__(self, submission: Submission) -> Verdict:
        (verdict,) = self.detect_all([submission])
        return verdict

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        return (verdict_of(result) for result in self._workers.map(submissions))


def _ask(function: Callable[[Submission], object], submission: Submission) -> Verdict:
    return judge_each(submission, lambda one: as_verdict(function(one)), any_text=True)


def _takes_submission(function: Callable[..., object], settings: dict[str, Any]) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have none.
        return True
    try:
        signature.bind(None, **settings)
    except TypeError as mismatch:
        try:
            signature.bind(**settings)
        except TypeError:
            raise TypeError(f"can't be called with a submission and its settings: {mismatch}") from None
        return False
    return True


def _version(obj: Any, settings: dict[str, Any]) -> str:
    """A hash of the settings and of the file that defines `obj`."""
    try:
        code = Path(inspect.getfile(obj if hasattr(obj, "__qualname__") else type(obj))).read_bytes()
    except (OSError, TypeError):
        return "unversioned"
    return content_hash(repr((code, getattr(obj, "__qualname__", ""), sorted(settings.items()))))[:12]
