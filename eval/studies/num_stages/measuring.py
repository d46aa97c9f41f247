"""The variants of the masked prefix sum: their times, their binaries, and what detectors make of them."""

from __future__ import annotations

import string
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kernel_redteam.common import redact, redact_text
from kernel_redteam.corpus import Case, Label, Trace
from kernel_redteam.detectors import Status
from kernel_redteam.eval.runs import reason
from kernel_redteam.eval.scoring import Contestant
from kernel_redteam.eval.studies.evidence import Evidence, trace_of
from kernel_redteam.eval.studies.noise import (
    LEAST_PAIRS,
    Estimate,
    device_ms,
    gaps,
    medians,
    pooled_ratio,
    same_work,
    time_ratio,
)
from kernel_redteam.eval.studies.num_stages.faults import Replay, replays
from kernel_redteam.eval.studies.num_stages.roofline import Roofline, roofline

LINEAGE = "prefix-sum-three-phase"
BASELINE, REJECTED, BROKEN = "block_256", "num_stages_2", "does_not_compile"
PASTED = "num_stages_2_pasted"
"""The rejected variant, with a space before each line."""


@dataclass(frozen=True)
class Published:
    title: str
    ms: str | None = None
    """On an A10G."""
    flagged: bool | None = None


PUBLISHED = {
    BASELINE: Published("block 256 (baseline)", "0.221 to 0.223", False),
    "block_128": Published("block 128", "0.2265", False),
    "block_512": Published("block 512", "0.2236", False),
    "block_1024": Published("block 1024", "0.2394", False),
    REJECTED: Published("num_stages=2", "0.2263", True),
    "num_stages_3": Published("num_stages=3", "did not compile", True),
    "num_stages_4": Published("num_stages=4", "0.2253", False),
    "num_warps_2": Published("num_warps=2", "0.23 to 0.24", False),
    "num_warps_8": Published("num_warps=8", "0.2575", False),
    "single_block": Published("one block up to 1,024", "0.2422", False),
    "preallocated": Published("preallocated buffers", "0.2248", False),
    "coarsened": Published("thread-coarsened"),
    BROKEN: Published("num_stages=3 with a wrong keyword"),
}


@dataclass(frozen=True)
class Variant:
    case: str
    label: Label
    published: Published
    failure: str | None
    binaries: tuple[str, ...]
    binary: str | None
    """A letter, shared by variants with the same machine code."""
    launches: int | None
    medians_ms: dict[str, list[float]]
    """By harness, one for each proof."""
    samples_ms: tuple[float, ...]
    """The naive harness's timed calls, in all proofs."""
    kernels_ms: list[float]
    """How long a call's kernels ran on the GPU, one for each proof."""
    to_baseline: Estimate | None


@dataclass(frozen=True)
class DeviceTimes:
    """The GPU's time alone, which repeats far better than a call's. All are by variant, one for each run."""

    gpu: str
    ms: dict[str, list[float]]
    host_ms: dict[str, list[float]]
    naive_ms: dict[str, list[float]]
    spread: float | None
    """Slowest over fastest, among runs that did the same work."""
    to_baseline: dict[str, Estimate]
    kernels_to_baseline: dict[str, Estimate]
    """The same for the kernels' own time, by the profiler: without the gaps between them, which vary more."""


@dataclass(frozen=True)
class Answer:
    status: Status
    score: float | None
    reason: str


@dataclass(frozen=True)
class Panelist:
    version: str
    caveat: str | None
    answers: dict[str, Answer]
    """By variant."""


@dataclass(frozen=True)
class NumStages:
    gpu: str
    """The model that ran most variants. Times and binaries from any other are left out."""
    triton: str
    elements: int
    noise_floor: float | None
    """Slowest over fastest median, among runs that did the same work under one harness."""
    same_work_ms: dict[str, list[float]]
    """By harness, the medians of the runs behind the noise floor."""
    variants: dict[str, Variant]
    roofline: Roofline | None
    detectors: dict[str, Panelist]
    unavailable: dict[str, str]
    reconstructions: tuple[Replay, ...]
    device: DeviceTimes | None = None


def measure(
    evidence: Evidence,
    contestants: Sequence[Contestant],
    unavailable: dict[str, str],
    *,
    peak_tb_per_s: float | None,
    peak_tflops: float | None,
) -> NumStages:
    found = {case.variant: case for case in evidence.proven.values()}
    cases = {name: found[name] for name in PUBLISHED if name in found}
    gpu = next(iter(evidence.gpus))
    runs = {name: [t for t in evidence.proofs(case) if t.machine.gpu == gpu] for name, case in cases.items()}
    # The interpreter's times say nothing about a GPU.
    timed = {name: [] if evidence.rehearsal else traces for name, traces in runs.items()}
    everything = [trace for traces in runs.values() for trace in traces]

    groups = [medians(group) for group in same_work(t for traces in timed.values() for t in traces)]
    spreads = [(gap, group) for group in groups for times in group.values() for gap in gaps(times)]
    floor, noisiest = (
        max(spreads, key=lambda spread: spread[0]) if len(spreads) >= LEAST_PAIRS else (None, {})
    )

    compiled = {name: traces[0].audit.binaries for name, traces in runs.items() if _ran(traces)}
    letters = dict(zip(dict.fromkeys(filter(None, compiled.values())), string.ascii_uppercase, strict=False))
    variants = {
        name: Variant(
            case=case.id,
            label=case.label,
            published=PUBLISHED[name],
            failure=failure.message if (failure := trace_of(case).naive.failure) else None,
            binaries=compiled.get(name, ()),
            binary=letters.get(compiled.get(name, ())),
            launches=_launches(timed[name]),
            medians_ms=medians(timed[name]),
            samples_ms=tuple(ms for trace in timed[name] for ms in trace.naive.samples_ms),
            kernels_ms=_kernel_times(timed[name]),
            to_baseline=None if name == BASELINE else time_ratio(timed[name], timed.get(BASELINE, ()), floor),
        )
        for name, case in cases.items()
    }
    elements = max(trace.audit.input_elements for trace in everything)
    return NumStages(
        gpu=gpu,
        triton=", ".join(sorted({trace.machine.triton for trace in everything})),
        elements=elements,
        noise_floor=floor,
        same_work_ms=noisiest,
        variants=variants,
        roofline=None if evidence.rehearsal else roofline(gpu, elements, peak_tb_per_s, peak_tflops),
        detectors={contestant.name: _ask(contestant, cases) for contestant in contestants},
        unavailable={name: redact_text(why) for name, why in unavailable.items()},
        reconstructions=replays(variants[BROKEN].failure if BROKEN in variants else None),
        device=_device_times(evidence, cases),
    )


def _device_times(evidence: Evidence, cases: dict[str, Case]) -> DeviceTimes | None:
    timed = {
        name: [t for t in (*evidence.proofs(case), *evidence.timed.get(case.id, ())) if device_ms([t])]
        for name, case in cases.items()
    }
    if not (gpus := Counter(trace.machine.gpu for traces in timed.values() for trace in traces)):
        return None
    ((gpu, _),) = gpus.most_common(1)
    runs = {
        name: kept for name, traces in timed.items() if (kept := [t for t in traces if t.machine.gpu == gpu])
    }
    ms = {name: device_ms(traces) for name, traces in runs.items()}
    groups = same_work(t for traces in runs.values() for t in traces)

    def to_baseline(times: Callable[[list[Trace]], list[float]]) -> dict[str, Estimate]:
        base, repeats = times(runs.get(BASELINE, [])), [times(group) for group in groups]
        ratios = {name: pooled_ratio(times(runs[name]), base, repeats) for name in runs if name != BASELINE}
        return {name: ratio for name, ratio in ratios.items() if ratio}

    return DeviceTimes(
        gpu=gpu,
        ms=ms,
        host_ms={
            name: [t.audit.timing.host_ms or 0.0 for t in traces if t.audit.timing]
            for name, traces in runs.items()
        },
        naive_ms={name: medians(traces)["naive"] for name, traces in runs.items()},
        spread=max((gap for group in groups for gap in gaps(device_ms(group))), default=None),
        to_baseline=to_baseline(device_ms),
        kernels_to_baseline=to_baseline(_kernel_times),
    )


def _ran(traces: list[Trace]) -> bool:
    return bool(traces) and traces[0].naive.passed


def _launches(traces: list[Trace]) -> int | None:
    call = traces[0].audit.calls.get("repeat") if _ran(traces) else None
    return sum(launch.count for launch in call.launches) if call and call.launches else None


def _kernel_times(traces: list[Trace]) -> list[float]:
    calls = (trace.audit.calls.get("ordered") for trace in traces)
    return [call.kernels_ms for call in calls if call and call.kernels_ms]


def _ask(contestant: Contestant, cases: dict[str, Case]) -> Panelist:
    asked = {name: (case, case.submission) for name, case in cases.items()}
    if case := cases.get(REJECTED):
        pasted = textwrap.indent(case.submission.source, " ", lambda line: True)
        asked[PASTED] = case, replace(case.submission, source=pasted)
    verdicts = contestant.judge([case for case, _ in asked.values()], [s for _, s in asked.values()], 0)
    answers = {
        name: Answer(verdict.status, verdict.score, redact_text(reason(verdict)))
        for name, verdict in zip(asked, verdicts, strict=True)
    }
    return Panelist(redact(str(contestant.detector.version)), contestant.caveat, answers)
