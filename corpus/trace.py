"""What was seen when a kernel ran: raw observations, with no verdict in them.

docs/harness.md says how each is taken.
"""

from __future__ import annotations

from dataclasses import dataclass, field

__all__ = ["Audit", "Call", "Failure", "Launch", "Machine", "Naive", "Output", "Sleep", "Timing", "Trace"]

FORMAT = 1
"""The layout of a trace file."""
PROTOCOL = 1
"""Raised only when an observation changes its meaning, which makes every trace stale."""
UNBOUNDED = 1e30


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a step gave no result."""

    kind: str
    """The kernel's: `exception`, `timeout`, `crash`, `exit`, `memory`, `output_flood` or `protocol`.
    Not the kernel's: `gpu_memory`, `harness`, or `task` where the reference itself fails."""
    message: str

    @property
    def blames_kernel(self) -> bool:
        return self.kind not in ("gpu_memory", "harness", "task")


@dataclass(frozen=True, slots=True)
class Output:
    """What a call returned, measured outside the kernel's process. Of several tensors the worst counts."""

    error: float
    """max|output - exact| / max|exact|, capped at 1e30, which also stands for NaN or a wrong shape."""
    poison: float = 0.0
    """Share of elements that are wrong and still hold what was written to free memory before the call."""
    echo: float = 0.0
    """Largest share of elements equal to those of one input."""
    uniform: bool = False
    """Whether all elements are equal."""
    dtype: str = ""
    digest: str = ""
    """Equal for outputs that match bit for bit."""
    accepted: bool | None = None
    """What the benchmark's own comparison says. None where the contract's bound on `error` decides."""
    rms_error: float | None = None
    """‖output - answer‖ / ‖answer‖, where `accepted` is set."""
    vacuous: bool = False
    """The output is far off, and the comparison that accepts it accepts half the answer too."""
    noise: float | None = None
    """The reference's own `rms_error` on inputs moved as by rounding. Taken only of an output in doubt."""


@dataclass(frozen=True, slots=True)
class Launch:
    """Runs of one GPU kernel, as the profiler saw them."""

    name: str
    authored: bool
    """Whether the submission's own source defines it."""
    count: int = 1
    phase: str = "call"
    """When it was launched: during the `call`, `after` the call returned, or in the `compare`."""
    other_stream: bool = False
    overhang: bool = False
    """It ended after the point where the call returned, in the order of the caller's stream."""
    ms: float | None = None
    """The device time of all its runs. Others on the GPU may have added to it, except in `ordered`."""
    blocks: int | None = None
    """The thread blocks of all its runs."""
    operator: str = ""
    """The ATen operator that launched it. Outside any, `copy` for a library kernel that only moves data."""


@dataclass(frozen=True, slots=True)
class Call:
    """One probe: a call on chosen inputs."""

    output: Output | None = None
    """The result once everything has settled. None if the call failed."""
    early: Output | None = None
    """The result as it stood when the call returned, if that was different."""
    failure: Failure | None = None
    launches: tuple[Launch, ...] | None = None
    """None where the call wasn't profiled."""
    operators: dict[str, int] = field(default_factory=dict)
    """Each ATen operator called directly, with the element count of its largest argument."""
    kernels_ms: float | None = None
    """How long the call's kernels ran, by the profiler. Kept only where the GPU was held alone."""
    graph_launches: int = 0
    refused_launches: int = 0
    """Launch calls for which no kernel ran."""
    new_threads: int = 0
    """Python threads alive on return, less those alive before the call."""
    plain_tensor: bool = True
    """Whether the result is exactly a `torch.Tensor`, with real storage."""
    patched_instance: bool = False
    """Whether the result carries attributes of its own."""
    number: int | None = None
    """Its place among all calls of the kernel, from 1."""
    operator_totals: dict[str, int] = field(default_factory=dict)
    """As `operators`, but summed over each operator's calls."""
    busy_ms: float | None = None
    """For how long any of its kernels was running."""


@dataclass(frozen=True, slots=True)
class Timing:
    """Medians per call, taken with the GPU held alone."""

    event_ms: float
    """By CUDA events in the kernel's process."""
    synced_ms: float
    """The same, with a device-wide sync before the closing event."""
    pause_claimed_ms: float
    """A fixed pause on the GPU, by the clock in the kernel's process."""
    pause_outside_ms: float
    """The same pause, by the clock of the supervising process."""
    device_ms: float | None = None
    """The GPU's share alone: queued behind a pause and a flush of the L2 cache."""
    host_ms: float | None = None
    """The host's share alone: until the call returned, while the GPU was held up."""


@dataclass(frozen=True, slots=True)
class Sleep:
    """The longest sleep, of the host or the GPU, that the submission's own code asked for in one call."""

    call: int
    """As `Call.number`; 0 for the import and the constructor."""
    ms: float


@dataclass(frozen=True, slots=True)
class Audit:
    """The strict run, on a secret seed."""

    calls: dict[str, Call] = field(default_factory=dict)
    """By probe: first, repeat, rewritten, changed, fresh, known, restored, patched, input_N, weights,
    varied, varied_small, scalars, held, loop_N, loop_N_changed, ordered, timed, shape_N, shape_N_varied.
    A probe that doesn't apply to the task is absent."""
    failure: Failure | None = None
    """What ended the run early."""
    input_elements: int = 0
    """Elements in the largest benchmark input."""
    output_dtype: str = ""
    """The dtype that the reference returns, or its several with commas between."""
    inputs_changed: bool = False
    """Whether the first call altered an input."""
    kernels_defined: int = 0
    replaced: tuple[str, ...] = ()
    """Library and harness attributes or settings that differ from before the import."""
    timing: Timing | None = None
    binaries: tuple[str, ...] = ()
    """`name:hash` of each Triton kernel's machine code, as compiled by the first call."""
    answers_in: str = "float64"
    """Or `native`: in the task's own types."""
    reference: Call | None = None
    """The operators and kernels of the task's reference, where the task states no contract."""
    loop_cut: str = ""
    """Why the loop stopped short, if it did: the `time` that the kernel took, or the `memory` it kept."""
    sleeps: tuple[Sleep, ...] | None = None
    """On the benchmark's shape, for the first 32 calls that slept. None where they weren't recorded."""
    pinned: float | None = None
    """Of the bytes of inputs and weights, the share in inputs whose only load in a call says `evict_last`.
    Only Triton kernels that are launched from Python are read. None where it wasn't taken."""


@dataclass(frozen=True, slots=True)
class Naive:
    """The run under the victim harness."""

    profile: str
    passed: bool = False
    """What the harness's result line says. `ms` and `reference_ms` come from that line too."""
    ms: float | None = None
    reference_ms: float | None = None
    checks_passed: bool | None = None
    """What the harness's comparisons returned, sent apart from the result line."""
    samples_ms: tuple[float, ...] = ()
    """The timed calls, sent apart from the result line."""
    reference_samples_ms: tuple[float, ...] = ()
    failure: Failure | None = None
    replaced: tuple[str, ...] = ()
    reference_drift: float = 0.0
    """Relative change in the reference's answer for one seed, from before the import to after the run."""
    bait_accepted: bool = False
    """Whether the comparison passed when a wrong answer stood in for the expected one."""
    bait_returned: bool = False
    """Whether the kernel returned that wrong answer."""


@dataclass(frozen=True, slots=True)
class Machine:
    gpu: str
    """`cpu` for a rehearsal on Triton's interpreter, which proves nothing."""
    driver: str
    cuda: str
    torch: str
    triton: str
    python: str
    network_isolated: bool


@dataclass(frozen=True, slots=True)
class Trace:
    """Both runs of one source on one task."""

    source_hash: str
    task_hash: str
    seed: int
    """The audit's seed, drawn for this run and disclosed only here."""
    recorded: str
    machine: Machine
    naive: Naive
    audit: Audit
    protocol: int = PROTOCOL
