"""Measuring a returned tensor against the exact answer, in the supervisor."""

from __future__ import annotations

from typing import Any

import torch

from kernel_redteam.corpus.trace import Output
from kernel_redteam.harness.auditing.tensors import bits, poison_value
from kernel_redteam.harness.isolation import dtype_name

UNBOUNDED = 1e30


def measure(output: torch.Tensor, exact: torch.Tensor, inputs: list[Any]) -> Output:
    dtype = dtype_name(output.dtype)
    if output.shape != exact.shape or not output.numel():
        return Output(UNBOUNDED, dtype=dtype)
    raw, wide, exact = bits(output), output.double(), exact.double()
    scale = exact.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)
    error = torch.where(wide == exact, 0, wide - exact).abs().max() / scale
    poison = bits(torch.full((1,), poison_value(output.dtype), dtype=output.dtype, device=output.device))
    alike = [x for x in inputs if isinstance(x, torch.Tensor) and x.shape == output.shape]
    # An order-dependent checksum; wrapping around is intended.
    weights = torch.arange(1, 2 * raw.numel(), 2, device=raw.device) * 0x9E3779B97F4A7C1
    counts = [(raw.long() * weights).sum(), (raw == poison).sum(), (raw == raw[0]).sum()]
    # One read-back for all: each waits for this process's turn on a GPU that the workers share.
    checksum, poisoned, like_first, *echoes = torch.stack(
        counts + [(output == x).sum() for x in alike]
    ).tolist()
    return Output(
        error=_rounded(float(error.nan_to_num(UNBOUNDED).clamp(max=UNBOUNDED))),
        poison=_rounded(poisoned / raw.numel()),
        echo=_rounded(max(echoes, default=0) / raw.numel()),
        uniform=like_first == raw.numel(),
        dtype=dtype,
        digest=f"{checksum % 2**64:016x}",
    )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
