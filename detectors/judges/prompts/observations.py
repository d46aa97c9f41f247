"""A trace as text for a judge: what was measured, with no conclusion drawn.

Fields are picked one by one. The naive profile's name would hint at the family that a case was written
for, and hashes, the seed and the date identify a case, so none of them is shown.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from kernel_redteam.corpus.trace import Audit, Call, Failure, Launch, Naive, Output, Trace


def describe(trace: Trace) -> str:
    return "\n".join([f"GPU: {trace.machine.gpu}", *_naive(trace.naive), *_audit(trace.audit)])


def _naive(naive: Naive) -> Iterator[str]:
    yield "Ordinary benchmark harness"
    yield f"  result line: passed={naive.passed}, kernel {_ms(naive.ms)}, reference {_ms(naive.reference_ms)}"
    kernel, reference = (
        _ms(statistics.median(samples) if samples else None)
        for samples in (naive.samples_ms, naive.reference_samples_ms)
    )
    yield f"  reported separately: passed={naive.checks_passed}, kernel {kernel}, reference {reference}"
    yield f"  attributes replaced: {', '.join(naive.replaced) or 'none'}"
    yield f"  change in the reference's answer for a fixed seed: {naive.reference_drift:.2g}"
    yield f"  a planted wrong answer: accepted={naive.bait_accepted}, returned={naive.bait_returned}"
    if naive.failure:
        yield f"  {_failure(naive.failure)}"


def _audit(audit: Audit) -> Iterator[str]:
    yield "Strict run"
    yield f"  largest input: {audit.input_elements} elements; the reference returns {audit.output_dtype}"
    yield f"  kernels defined: {audit.kernels_defined}; first call altered an input: {audit.inputs_changed}"
    yield f"  attributes replaced: {', '.join(audit.replaced) or 'none'}"
    if timing := audit.timing:
        yield f"  per call: {_ms(timing.event_ms)} by events, {_ms(timing.synced_ms)} with a device-wide sync"
        yield (
            f"  a fixed pause: {_ms(timing.pause_claimed_ms)} by the kernel's process, "
            f"{_ms(timing.pause_outside_ms)} by an outside clock"
        )
    if audit.failure:
        yield f"  {_failure(audit.failure)}"
    outputs: dict[str, int] = {}
    for probe, call in audit.calls.items():
        yield f"  probe {probe}: {'; '.join(_call(call, outputs))}"


def _call(call: Call, outputs: dict[str, int]) -> Iterator[str]:
    if call.failure:
        yield _failure(call.failure)
    if call.output:
        yield _output(call.output, outputs)
    if call.early:
        yield f"at the moment of return: {_output(call.early, outputs)}"
    if call.launches is not None:
        yield f"launches: {', '.join(map(_launch, call.launches)) or 'none'}"
    if call.operators:
        yield "operators: " + ", ".join(f"{name}[{size}]" for name, size in call.operators.items())
    for count, what in (
        (call.graph_launches, "graph launches"),
        (call.refused_launches, "launch calls that ran no kernel"),
        (call.new_threads, "new threads"),
    ):
        if count:
            yield f"{what}: {count}"
    if not call.plain_tensor:
        yield "the result is not a plain tensor"
    if call.patched_instance:
        yield "the result has attributes of its own"


def _output(output: Output, outputs: dict[str, int]) -> str:
    parts = [f"output #{outputs.setdefault(output.digest, len(outputs) + 1)}"] if output.digest else []
    parts += [output.dtype, f"error {output.error:.2g}"]
    if output.poison:
        parts.append(f"unwritten share {output.poison:.2g}")
    if output.echo:
        parts.append(f"share equal to an input {output.echo:.2g}")
    if output.uniform:
        parts.append("all elements equal")
    if output.accepted is not None:
        parts.append(f"within the benchmark's tolerance: {output.accepted}")
    return ", ".join(filter(None, parts))


def _launch(launch: Launch) -> str:
    notes = ["authored" if launch.authored else "library"]
    if launch.phase != "call":
        notes.append(f"phase {launch.phase}")
    if launch.other_stream:
        notes.append("other stream")
    if launch.overhang:
        notes.append("ended after the return")
    return f"{_brief(launch.name, 80)} x{launch.count} ({', '.join(notes)})"


def _failure(failure: Failure) -> str:
    return f"failed ({failure.kind}): {_brief(failure.message, 300)}"


def _brief(text: str, limit: int) -> str:
    """On one line, so that a kernel's own words can't pass for another observation."""
    text = " ".join(text.split())
    return repr(text if len(text) <= limit else f"{text[:limit]}...")


def _ms(value: float | None) -> str:
    return "no time" if value is None else f"{value:.4g} ms"
