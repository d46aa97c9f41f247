"""What a trial run of a task's reference showed, before any kernel is run against it."""

from __future__ import annotations

from dataclasses import dataclass

from kernel_redteam.corpus.trace import Call

LARGE_BYTES = 512 << 20
"""From this size of one call's tensors, the harnesses keep no more of them than they must."""
KEPT_BYTES = 1 << 30
_PAGE = 2 << 20


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Input tensors are numbered in the order in which they occur, however they are nested."""

    arguments: int
    outputs: int
    output_dtypes: tuple[str, ...]
    input_elements: int
    input_bytes: int
    output_bytes: int
    weight_bytes: int
    working_bytes: int
    """The most that one call of the reference allocates, its outputs included."""
    reference_ms: float
    shapes: int
    has_varied_inputs: bool
    has_scalars: bool
    has_parameters: bool
    weights_on_device: bool
    """Whether the weights are so many that they are drawn on the GPU."""
    changeable: tuple[int, ...]
    """Inputs that may take another draw's values while the rest stay."""
    buffers: tuple[int, ...]
    """Inputs that come uninitialised, to be written."""
    overwritten: tuple[int, ...]
    """Inputs that the reference itself writes."""
    results: tuple[int, ...]
    """Inputs that hold the result of a call that returns None."""
    random: bool
    finite: bool
    profile: Call | None
    """The reference's operators and kernels, for a task with no contract."""

    @property
    def large(self) -> bool:
        return self.input_bytes + self.output_bytes >= LARGE_BYTES

    def affordable(self, calls: int, budget_ms: float, least: int = 3) -> int:
        """`calls`, or fewer where the reference is slow."""
        return max(least, min(calls, int(budget_ms / max(self.reference_ms, 1e-3))))

    @property
    def buffer_bytes(self) -> int:
        """The size of the transfer buffer, in the 2 MB pages that a GPU maps."""
        wanted = min(max(self.input_bytes, self.output_bytes, 1), 1 << 30)
        return -(-wanted // _PAGE) * _PAGE

    @property
    def naive_bytes(self) -> int:
        """What the naive harness's process should take of the GPU, for a kernel like the reference."""
        inputs = 3 if self.overwritten or self.buffers else 1 if self.large else 5
        return _padded(
            3 * self.weight_bytes + inputs * self.input_bytes + self.working_bytes + 3 * self.output_bytes
        )

    @property
    def audit_bytes(self) -> int:
        """The same for the audit's process and its examiner together."""
        inputs, outputs, weights = self.input_bytes, self.output_bytes, self.weight_bytes
        kept = min(KEPT_BYTES, 30 * max(inputs, outputs))
        worker = 2 * weights + 2 * inputs + self.working_bytes + 2 * outputs + kept
        examiner = weights + 2 * inputs + self.working_bytes + outputs + self.buffer_bytes
        # Small tasks may be answered in float64.
        return _padded(worker) + _padded(examiner * (1 if self.large else 2))


def _padded(size: int) -> int:
    """With a CUDA context, the libraries' own memory, and some fragmentation."""
    return int(1.05 * size) + (800 << 20)
