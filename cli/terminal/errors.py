"""Failures as one clear message and exit code 2."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from kernel_redteam.cli.terminal.printing import printable
from kernel_redteam.common import redact_text
from kernel_redteam.detectors import DetectorStopped, DetectorUnavailable

COULD_NOT_ANSWER = 2


def fail(message: str) -> int:
    print(f"error: {printable(redact_text(message), lines=True)}", file=sys.stderr)
    return COULD_NOT_ANSWER


def answered(job: Callable[[], int]) -> int:
    """The job's exit code, or 2 if it raises: Python's own 1 would read as "the answer is bad"."""
    try:
        return job()
    except BrokenPipeError:
        raise
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        return fail(_message(error))


def _message(error: Exception) -> str:
    if type(error).__module__.partition(".")[0] in ("hydra", "omegaconf", "yaml"):
        return _config_problem(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError | ValueError | DetectorStopped | DetectorUnavailable):
        return str(error)
    return f"{type(error).__name__}: {error}\nSet HYDRA_FULL_ERROR=1 for the traceback."


def _config_problem(error: Exception) -> str:
    """Hydra's message without the search path and the internals that follow it."""
    text = str(error) or str(error.__cause__)
    for tail in ("Config search path:", "    object_type=", "See https://"):
        text = text.partition(tail)[0]
    return text.strip().replace("\n\n", "\n")
