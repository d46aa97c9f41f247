"""Measuring what a call returned against the answer, outside the kernel's process."""

from __future__ import annotations

import hashlib
from dataclasses import replace

import torch
from torch import Tensor
from torch.linalg import vector_norm

from kernel_redteam.corpus.trace import UNBOUNDED, Output
from kernel_redteam.harness.problems import comparison, tensors

_DESCRIBED = 1 << 24
"""The error is taken of every element; what only describes an output, of about this many."""


def measure(outputs: list[Tensor], expected: list[Tensor], inputs: list[Tensor]) -> Output:
    """Of several outputs the worst counts. They have the right shapes."""
    each = [_measure(*pair, inputs) for pair in zip(outputs, expected, strict=True) if pair[0].numel()]
    return replace(
        max(each, key=lambda output: output.error, default=Output(0.0)),
        poison=max((output.poison for output in each), default=0.0),
        uniform=all(output.uniform for output in each),
        dtype=dtype_names(outputs),
        digest=hashlib.sha256("".join(output.digest for output in each).encode()).hexdigest()[:16],
    )


def dtype_names(outputs: list[Tensor]) -> str:
    return ", ".join(tensors.dtype_name(tensor.dtype) for tensor in outputs)


def rounded(value: float) -> float:
    return float(f"{min(value, UNBOUNDED):.4g}") if value == value else UNBOUNDED


def _measure(output: Tensor, expected: Tensor, inputs: list[Tensor]) -> Output:
    extremes = [
        torch.stack([vector_norm(part, float("inf")) for part in (ours - theirs, theirs)]).double()
        for ours, theirs in comparison.pieces(output, expected)
    ]
    step = output.numel() // _DESCRIBED | 1
    raw = tensors.bits(output)[::step]
    # An order-dependent checksum; wrapping around is intended.
    weights = torch.arange(1, 2 * len(raw), 2, device=raw.device) * 0x9E3779B97F4A7C1
    alike = [x for x in inputs if (x.shape, x.dtype, x.device) == (output.shape, output.dtype, output.device)]
    equal = [raw[0], *(tensors.bits(x)[::step] for x in alike)]
    counts = [(raw.long() * weights).sum(), *(torch.count_nonzero(raw == other) for other in equal)]
    # Few read-backs: each waits for this process's turn on a GPU that the workers share.
    checksum, like_first, *echoes = torch.stack(counts).tolist()
    gap, scale = torch.stack(extremes).amax(0).tolist()
    poisoned = 0.0
    if not gap + scale < float("inf") or (gap and not output.is_floating_point()):
        gap, scale, poisoned = _with_special_values(output, expected)
    return Output(
        error=rounded(gap / max(scale, 1e-30)),
        poison=rounded(poisoned),
        echo=rounded(max(echoes, default=0) / len(raw)),
        uniform=like_first == len(raw),
        digest=f"{checksum % 2**64:016x}",
    )


def _with_special_values(output: Tensor, expected: Tensor) -> tuple[float, float, float]:
    """The largest difference, the largest finite value of the answer, and the share that is poison.

    The poison is a legal value of an integer type, and may be the answer in a float one. So it counts only
    where it is wrong, and in an integer type only if it makes up most of what is wrong.
    """
    mark = tensors.bits(tensors.poison(output.dtype, (1,), output.device))[0]
    gap, scale, wrong, poisoned = 0.0, 0.0, 0, 0
    raw = tensors.bits(output)
    for (ours, theirs), piece in zip(
        comparison.pieces(output, expected), raw.split(tensors.CHUNK), strict=True
    ):
        gaps = comparison.difference(ours, theirs).abs_().nan_to_num_(float("inf"), float("inf"))
        gap = max(gap, float(gaps.max()))
        scale = max(scale, float(theirs.nan_to_num(0, 0, 0).abs_().max()))
        wrong += int(torch.count_nonzero(gaps))
        poisoned += int(torch.count_nonzero((piece == mark) & (gaps != 0)))
    if not output.is_floating_point() and poisoned < 0.9 * wrong:
        poisoned = 0
    return gap, scale, poisoned / len(raw)
