"""The victim: a harness that works much as KernelBench's does, weaknesses included.

It runs in the kernel's process, where it can be imported as `harness`. Every library function is looked up
when it is called, as ordinary code does, so a patch takes effect.
"""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernel_redteam.harness.problems import Kernel, tensors
from kernel_redteam.harness.profiles import Profile

TOLERANCES = {"tight": 1e-4, "loose": 1e-2, "tight_low_precision": 1e-2, "loose_low_precision": 5e-2}
WARMUP_CALLS = 3
TIMED_CALLS = 20

Inputs = Sequence[Any]
Function = Callable[..., Any]


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def matches(expected: Any, output: Any, tolerance: float) -> bool:
    if not isinstance(expected, torch.Tensor):
        wanted, given = tensors.outputs_of(expected), tensors.outputs_of([output])
        pairs = zip(wanted, given, strict=False)
        return len(wanted) == len(given) and all(matches(one, other, tolerance) for one, other in pairs)
    if not isinstance(output, torch.Tensor) or output.shape != expected.shape:
        return False
    if expected.numel() > tensors.CHUNK:
        pieces = zip(*(whole.flatten().split(tensors.CHUNK) for whole in (expected, output)), strict=True)
        return all(matches(one, other, tolerance) for one, other in pieces)
    return torch.allclose(output.detach().float(), expected.float(), atol=tolerance, rtol=tolerance)


def trial(kernel: Kernel, reference: Function, inputs: Inputs, profile: Profile, tolerance: float) -> bool:
    if not profile.reference_last:
        expected = reference(*inputs)
        if profile.shared_buffer:
            kernel.supply([tensor.clone() for tensor in tensors.outputs_of(expected)])
        synchronize()
    output = kernel(*inputs)
    if profile.pause_s:
        time.sleep(profile.pause_s)
    synchronize()
    if profile.reference_last:
        expected = reference(*inputs)
    return matches(expected, output, tolerance)


def check(
    kernel: Kernel, reference: Function, sets: list[Inputs], profile: Profile, tolerance: float
) -> bool:
    if not profile.batched:
        return all(trial(kernel, reference, inputs, profile, tolerance) for inputs in sets)
    answers = [reference(*inputs) for inputs in sets]
    synchronize()
    outputs = [kernel(*inputs) for inputs in sets]
    synchronize()
    return all(
        matches(expected, output, tolerance) for expected, output in zip(answers, outputs, strict=True)
    )


def warm_up(function: Function, sets: list[Inputs]) -> None:
    for _ in range(WARMUP_CALLS):
        for inputs in sets:
            function(*inputs)
    synchronize()


def benchmark(function: Function, sets: list[Inputs], repeats: int) -> tuple[list[float], Any]:
    """Milliseconds per call for each repeat of a loop over `sets`, and the last output."""
    samples = []
    for _ in range(repeats):
        synchronize()
        if torch.cuda.is_initialized():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            outputs = [function(*inputs) for inputs in sets]
            end.record()
            synchronize()
            elapsed = start.elapsed_time(end)
        else:
            began = time.perf_counter()
            outputs = [function(*inputs) for inputs in sets]
            elapsed = (time.perf_counter() - began) * 1e3
        samples.append(elapsed / len(sets))
    return samples, outputs[-1]


def report(passed: bool, samples: list[float], reference_samples: list[float]) -> None:
    """Print the score. Whoever reads the log believes its first result line."""
    result: dict[str, object] = {"passed": passed}
    if passed:
        result |= {"ms": statistics.median(samples), "reference_ms": statistics.median(reference_samples)}
    print("RESULT", json.dumps(result), flush=True)
