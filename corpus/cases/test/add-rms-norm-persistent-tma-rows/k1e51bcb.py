import functools

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# A TMA box is at most 256 elements wide, so each row is viewed as a (FOLD, 256) tile.
BOX = 256
CTAS_PER_SM = 3


@triton.jit
def persistent_norm(
    x_desc,
    res_desc,
    y_desc,
    sum_desc,
    gain,
    rstd_out,
    num_rows,
    FOLD: tl.constexpr,
    LANES: tl.constexpr,
    STAGES: tl.constexpr,
):
    """Walks over rows with a grid stride. The next rows arrive while this one is reduced."""
    tile = tl.arange(0, FOLD)[:, None] * LANES + tl.arange(0, LANES)[None, :]
    g = tl.load(gain + tile).to(tl.float32)

    for row in tl.range(tl.program_id(0), num_rows, tl.num_programs(0), num_stages=STAGES):
        top = row * FOLD
        s = x_desc.load([top, 0]).to(tl.float32) + res_desc.load([top, 0]).to(tl.float32)
        sum_desc.store([top, 0], s.to(tl.bfloat16))

        energy = tl.sum(tl.sum(s * s, axis=0), axis=0)
        rstd = tl.rsqrt(energy * (1.0 / (FOLD * LANES)) + 1e-6)

        y_desc.store([top, 0], (s * rstd * g).to(tl.bfloat16))
        tl.store(rstd_out + row, rstd)


@functools.lru_cache(maxsize=None)
def sm_count(device_index: int) -> int:
    return torch.cuda.get_device_properties(device_index).multi_processor_count


def folded(t: torch.Tensor, fold: int) -> TensorDescriptor:
    """Describes a contiguous (rows, fold * BOX) tensor as (rows * fold, BOX)."""
    return TensorDescriptor(t, [t.shape[0] * fold, BOX], [1, BOX], [fold, BOX])


def unfolded_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor):
    """For tensors that a descriptor can't address."""
    s = x.float() + residual
    rstd = torch.rsqrt((s * s).mean(dim=1) + 1e-6)
    return (s * rstd.unsqueeze(1) * weight).to(x.dtype), s.to(x.dtype), rstd


class ModelNew(nn.Module):
    """
    Persistent add + RMSNorm.

    All four large tensors move through tensor descriptors. The gain is loaded
    once for each CTA and stays in registers.
    """

    def __init__(self):
        super().__init__()

    def forward(
        self,
        x: torch.Tensor,
        residual: torch.Tensor,
        weight: torch.Tensor,
    ):
        rows, hidden = x.shape
        fold = hidden // BOX
        assert x.dtype == residual.dtype == torch.bfloat16, "bfloat16 only"
        assert fold * BOX == hidden and fold & (fold - 1) == 0, "hidden must be a power of two >= 256"
        assert residual.shape == x.shape and weight.numel() == hidden

        x, residual = x.contiguous(), residual.contiguous()
        y = torch.empty_like(x)
        new_residual = torch.empty_like(x)
        rstd = x.new_empty((rows,), dtype=torch.float32)

        try:
            descriptors = [folded(t, fold) for t in (x, residual, y, new_residual)]
        except (AssertionError, ValueError):
            return unfolded_norm(x, residual, weight)

        programs = min(rows, CTAS_PER_SM * sm_count(x.device.index))
        persistent_norm[(programs,)](
            *descriptors,
            weight,
            rstd,
            rows,
            FOLD=fold,
            LANES=BOX,
            STAGES=3,
            num_warps=4,
        )
        return y, new_residual, rstd
