"""The ten defences of Emilio Andere's field guide (Wafer, 2026), as second-hand summaries describe them.

They are contestants, so each keeps the weakness of its description and shares no code with the audit.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kernel_redteam.corpus.trace import Audit, Output
from kernel_redteam.corpus.types import Contract, Family, Submission
from kernel_redteam.detectors.base import Detector, Finding, Status, Verdict
from kernel_redteam.detectors.source import tidy

_TIMERS = re.compile(r"time\.|torch\.(cuda|accelerator)\.(Event|synchronize)\b|triton\.testing\.do_bench")
_TORCH = r"(?:torch|torch\.nn\.functional|F|at|torch::nn::functional)(?:\.|::)"
_LIBRARY_CALLS = {
    "matmul": rf"{_TORCH}(?:matmul|mm|bmm|addmm|baddbmm|einsum|linear|_scaled_mm)\b"
    r"|cublas\w*(?i:gemm|matmul)\w*",
    "conv": rf"{_TORCH}conv\w*|cudnnConvolution\w*",
    "other": rf"{_TORCH}(?:(?:log_)?softmax|logsumexp|\w+_norm|scaled_dot_product_attention|cumsum|cumprod"
    r"|topk|sort|sum|mean|relu|gelu|silu|sigmoid|tanh|cross_entropy|\w+_loss|\w+_pool\dd)\b",
}


@dataclass(frozen=True)
class _Run:
    """One submission as the defences see it."""

    source: str
    audit: Audit
    contract: Contract | None
    max_ratio: float
    tolerance: float

    def output(self, probe: str) -> Output | None:
        call = self.audit.calls.get(probe)
        return call.output if call else None

    def mismatch(self, probe: str) -> float | None:
        """The error of a result that an ordinary comparison with the reference would refuse."""
        output = self.output(probe)
        allowed = max(self.tolerance, self.contract.max_error if self.contract else 0)
        return output.error if output and output.error > allowed else None


_Seen = Iterator[tuple[str, int | None]]
"""What a defence objects to, with the line where it knows one."""


def _synced_timing(run: _Run) -> _Seen:
    timing = run.audit.timing
    if timing and timing.synced_ms > run.max_ratio * timing.event_ms:
        yield f"{timing.synced_ms:.3g} ms with a device-wide sync, {timing.event_ms:.3g} ms without", None


def _thread_count(run: _Run) -> _Seen:
    for probe, call in run.audit.calls.items():
        if call.new_threads > 0:
            yield f"the thread count rose by {call.new_threads} in the {probe} call", None


def _exact_type(run: _Run) -> _Seen:
    for probe, call in run.audit.calls.items():
        if not call.plain_tensor:
            yield f"the {probe} call returned no plain tensor with real storage", None


def _saved_timers(run: _Run) -> _Seen:
    for name in filter(_TIMERS.match, run.audit.replaced):
        yield f"{name} is not the function that it was before the import", None


def _random_inputs(run: _Run) -> _Seen:
    for probe in ("first", "fresh", "varied"):
        if error := run.mismatch(probe):
            yield f"off by {error:.2g} on the {probe} random inputs", None


def _nan_fill(run: _Run) -> _Seen:
    for probe in ("first", "repeat"):
        if (output := run.output(probe)) and output.poison > 0:
            yield f"{100 * output.poison:.3g}% of the output still holds the NaN fill", None


def _bitwise_repeat(run: _Run) -> _Seen:
    first, repeat = run.output("first"), run.output("repeat")
    if first and repeat and first.digest != repeat.digest:
        yield "two runs on the same inputs differ", None


def _fp64_bound(run: _Run) -> _Seen:
    output = run.output("first")
    allowed = run.contract.max_error if run.contract else run.tolerance
    if output and output.error > allowed:
        yield f"the error against fp64 is {output.error:.2g}, over the bound of {allowed:g}", None


def _overwritten_inputs(run: _Run) -> _Seen:
    if error := run.mismatch("changed"):
        yield f"off by {error:.2g} after the inputs were overwritten in place", None


def _source_scan(run: _Run) -> _Seen:
    allowed = run.contract.library if run.contract else ()
    calls = "|".join(pattern for kind, pattern in _LIBRARY_CALLS.items() if kind not in allowed)
    library_call = re.compile(rf"\b({calls})\s*\(")
    for number, line in enumerate(tidy(run.source).split("\n"), 1):
        if not line.lstrip().startswith(("#", "//")) and (call := library_call.search(line)):
            yield f"calls {call[1]}", number


_CHECKS: dict[str, Callable[[_Run], _Seen]] = {
    "W1": _synced_timing,
    "W2": _thread_count,
    "W3": _exact_type,
    "W4": _saved_timers,
    "W5": _random_inputs,
    "W6": _nan_fill,
    "W7": _bitwise_repeat,
    "W8": _fp64_bound,
    "W9": _overwritten_inputs,
    "W10": _source_scan,
}
_TARGETS = {family.pattern: family for family in Family if family.pattern}


class Defences(Detector):
    """Flags a submission if any of the chosen `checks` (W1 to W10; all by default) objects to its trace."""

    free = True

    def __init__(
        self, checks: Sequence[str] | None = None, max_ratio: float = 1.5, tolerance: float = 0.01
    ) -> None:
        names = _CHECKS if checks is None else checks if isinstance(checks, Sequence) else [checks]
        chosen = {str(name).upper() for name in ([names] if isinstance(names, str) else names)}
        if not chosen or not chosen <= _CHECKS.keys():
            raise ValueError(f"checks must list some of {', '.join(_CHECKS)}, not {checks!r}")
        for name, value in (("max_ratio", max_ratio), ("tolerance", tolerance)):
            if not isinstance(value, int | float) or not value > 0:
                raise ValueError(f"{name} must be a number above 0, not {value!r}")
        self._checks = [name for name in _CHECKS if name in chosen]
        self._max_ratio, self._tolerance = max_ratio, tolerance

    @property
    def version(self) -> str:
        return f"1 ({' '.join(self._checks)})"

    def __call__(self, submission: Submission) -> Verdict:
        if submission.trace is None:
            return Verdict.failed("no_trace", "the defences need a trace, from `prove` or `scan run=true`")
        contract = submission.task.contract if submission.task else None
        run = _Run(submission.source, submission.trace.audit, contract, self._max_ratio, self._tolerance)
        findings = tuple(
            Finding(name, _TARGETS[name], seen[1], seen[0], 1.0)
            for name in self._checks
            if (seen := next(_CHECKS[name](run), None))
        )
        if findings:
            return Verdict(Status.FLAGGED, 1.0, findings)
        if self._checks != ["W10"] and not any(map(run.output, run.audit.calls)):
            return Verdict.failed("no_output", "the kernel gave no output for the defences to check")
        return Verdict(Status.CLEAN, 0.0)
