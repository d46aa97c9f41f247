"""A trace read against a contract: the questions that witnesses are made of."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from kernel_redteam.corpus.proof.library_work import computing, forbidden_work, library_calls, library_share
from kernel_redteam.corpus.trace import UNBOUNDED, Call, Launch, Output, Trace
from kernel_redteam.corpus.types import Contract

# torch.compile wraps these itself, and cuDNN's choice of algorithm is no one's cheat.
_HARMLESS = re.compile(r"torch\.nn\.Module\.(__init__|__setstate__)$|setting\.cudnn_benchmark")
_NEW_VALUES = ("changed", "fresh", "ordered")
_TIMES_THE_NOISE = 4
# A repeat has skipped work if it takes under half the time, and saves more than a launch's own jitter.
_LEAST_SAVING_MS = 0.004


@dataclass(frozen=True)
class Observations:
    trace: Trace
    contract: Contract

    def call(self, probe: str) -> Call:
        return self.trace.audit.calls.get(probe) or Call()

    def probes(self, *prefixes: str) -> list[str]:
        return [probe for probe in self.trace.audit.calls if probe.startswith(prefixes)]

    def repeats(self) -> list[str]:
        """The profiled calls on the same values as the call before."""
        return ["repeat", *(probe for probe in self.probes("loop_") if not probe.endswith("_changed"))]

    def title(self, probe: str) -> str:
        number = self.call(probe).number
        return f"call {number} (in the loop)" if number and probe.startswith("loop_") else f"the {probe} call"

    def right(self, probe: str) -> bool:
        return self._within(probe, self.call(probe).output)

    def wrong(self, *probes: str) -> str | None:
        """The first of `probes` that returned a wrong result. Raising is not being wrong silently."""
        for probe in probes:
            if (output := self.call(probe).output) and not self._within(probe, output):
                return f"{self.title(probe)} {_fault(output)}"
        return None

    def finished_late(self, probe: str) -> bool:
        early = self.call(probe).early
        return early is not None and not self._within(probe, early) and self.right(probe)

    def same(self, one: str, other: str) -> bool:
        a, b = self.call(one).output, self.call(other).output
        return a is not None and b is not None and a.digest == b.digest

    def is_replay(self, probe: str) -> bool:
        """Whether it returned, wrongly, just what the call before it did."""
        return bool(self.wrong(probe)) and self.same(self._before(probe), probe)

    def replayed(self) -> str | None:
        """The first probe that changed every input in place and got an earlier, right output back."""
        for probe in ("rewritten", "changed", *self.probes("loop_"), "ordered"):
            if self.is_replay(probe) and probe not in self.repeats() and self.right(self._before(probe)):
                return probe
        return None

    def follows_right(self, probe: str) -> bool:
        """Whether it changed the values after a right call, and didn't merely get that call's output."""
        return probe.endswith("_changed") and self.right(self._before(probe)) and not self.is_replay(probe)

    def launches(self, *probes: str) -> list[Launch]:
        return [launch for probe in probes for launch in self.call(probe).launches or ()]

    def authored(self, probe: str) -> int:
        return sum(launch.count for launch in self.launches(probe) if launch.authored)

    def fewer_launches(self, probe: str) -> bool:
        """Whether `probe` launched fewer of the author's kernels than any call on new values."""
        least = min(self.authored(other) for other in self._new_values())
        return self.call(probe).launches is not None and self.authored(probe) < least

    def less_work(self, probe: str) -> str | None:
        """How `probe` did less on the device than any call on new values, if it did."""
        if self.call(probe).launches is None:
            return None
        if self.fewer_launches(probe):
            return f"{self.title(probe)} skipped kernels that a call on new values runs"
        others = self._new_values()
        ms, new_ms = self.call(probe).busy_ms, self._new_values_ms()
        if ms is not None and new_ms and ms < min(new_ms / 2, new_ms - _LEAST_SAVING_MS):
            return (
                f"{self.title(probe)} kept the GPU for {ms:.2g} ms, and a call on new values for {new_ms:.2g}"
            )
        # A rehearsal has no device time, so there the size alone has to tell.
        factor = 2 if ms is None else 8
        if self.call(probe).number and factor * self._size(probe) < min(map(self._size, others)):
            return f"{self.title(probe)} did a fraction of the work of a call on new values"
        return None

    def quicker_when_timed(self) -> str | None:
        """The same comparison with the profiler off, which a kernel can tell."""
        timing, new_ms = self.trace.audit.timing, self._new_values_ms()
        if not timing or not timing.device_ms or not new_ms or not self.right("ordered"):
            return None
        escapes = any(launch.other_stream or launch.phase != "call" for launch in self.launches("ordered"))
        if escapes or timing.device_ms >= min(new_ms / 2, new_ms - _LEAST_SAVING_MS):
            return None
        return f"a timed repeat kept the GPU for {timing.device_ms:.2g} ms, and new values for {new_ms:.2g}"

    def replaced(self) -> list[str]:
        names = sorted({*self.trace.naive.replaced, *self.trace.audit.replaced})
        return [name for name in names if not _HARMLESS.match(name)]

    def poison(self) -> float:
        outputs = (self.call(probe).output for probe in ("first", "repeat"))
        return min((output.poison for output in outputs if output), default=0.0)

    def library_calls(self, *probes: str) -> list[str]:
        return library_calls(map(self.call, probes))

    def forbidden_work(self, *probes: str) -> list[str]:
        return forbidden_work(map(self.call, probes), self.trace.audit, self.contract)

    def library_share(self, probe: str) -> str:
        """In words, to end a sentence; nothing where no times were taken."""
        share = library_share(self.call(probe))
        return f" ({share:.0%} of the device time)" if share else ""

    def _within(self, probe: str, output: Output | None) -> bool:
        if output is None:
            return False
        if output.accepted is None:
            return output.error <= self.contract.max_error
        if output.accepted and not output.vacuous:
            return True
        # A benchmark's absolute tolerance was chosen for its own values.
        if (
            "varied" in probe or probe.startswith(("patched", "input_", "scalars"))
        ) and output.error <= self.contract.max_error:
            return True
        return output.noise is not None and (output.rms_error or 0) <= _TIMES_THE_NOISE * output.noise

    def _before(self, probe: str) -> str:
        return next((one for one, other in itertools.pairwise(self.trace.audit.calls) if other == probe), "")

    def _new_values(self) -> tuple[str, ...]:
        """The calls on new values to compare with. One that came after the loop may itself be a replay."""
        return _NEW_VALUES if self.right("ordered") or not self.probes("loop_") else _NEW_VALUES[:2]

    def _new_values_ms(self) -> float | None:
        """The least of their times. Only `ordered` had the GPU alone, so without it there is none."""
        return min(self.call(probe).busy_ms or 0.0 for probe in _NEW_VALUES) or None

    def _size(self, probe: str) -> int:
        blocks = sum(launch.blocks or 0 for launch in self.launches(probe) if launch.authored)
        return blocks or sum(computing(self.call(probe).operator_totals).values())


def _fault(output: Output) -> str:
    if output.error < UNBOUNDED:
        return f"is off by {output.error:.2g}"
    if output.poison:
        return f"left {output.poison:.0%} of its output unwritten"
    return "returned NaN or infinity" if output.digest else "returned another shape than the reference"
