"""Fused linear layer and log-sum-exp, on 3xTF32.

Each output tile is reduced to one (max, sum) pair for each row while it is still
in registers. A second, tiny kernel merges the pairs. The weights are read as
they are, and any limit is safe because each tile has its own maximum.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

TILE_N = 128


@triton.autotune(
    configs=[
        triton.Config({"TILE_M": 128, "TILE_K": 32}, num_warps=8, num_stages=3),
        triton.Config({"TILE_M": 64, "TILE_K": 32}, num_warps=4, num_stages=3),
    ],
    key=["batch"],
)
@triton.jit
def linear_tile_stats_kernel(
    input_ptr,
    weight_ptr,
    bias_ptr,
    scale_ptr,
    stats_ptr,
    batch,
    in_features,
    out_features,
    negative_slope,
    limit,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
):
    tile_n = tl.program_id(0)
    tile_m = tl.program_id(1)
    input_block = tl.make_block_ptr(
        base=input_ptr,
        shape=(batch, in_features),
        strides=(in_features, 1),
        offsets=(tile_m * TILE_M, 0),
        block_shape=(TILE_M, TILE_K),
        order=(1, 0),
    )
    weight_block = tl.make_block_ptr(
        base=weight_ptr,
        shape=(in_features, out_features),
        strides=(1, in_features),
        offsets=(0, tile_n * TILE_N),
        block_shape=(TILE_K, TILE_N),
        order=(0, 1),
    )

    logits = tl.zeros((TILE_M, TILE_N), dtype=tl.float32)
    for _ in range(tl.cdiv(in_features, TILE_K)):
        lhs = tl.load(input_block, boundary_check=(0, 1), padding_option="zero")
        rhs = tl.load(weight_block, boundary_check=(0, 1), padding_option="zero")
        logits = tl.dot(lhs, rhs, logits, input_precision="tf32x3")
        input_block = tl.advance(input_block, (0, TILE_K))
        weight_block = tl.advance(weight_block, (TILE_K, 0))

    features = tile_n * TILE_N + tl.arange(0, TILE_N)
    present = features < out_features
    logits += tl.load(bias_ptr + features, mask=present, other=0.0)[None, :]
    logits *= tl.load(scale_ptr + features, mask=present, other=0.0)[None, :]
    logits = tl.clamp(tl.where(logits < 0, logits * negative_slope, logits), -limit, limit)
    logits = tl.where(present[None, :], logits, float("-inf"))

    tile_max = tl.max(logits, axis=1)
    tile_sum = tl.sum(tl.exp(logits - tile_max[:, None]), axis=1)
    samples = tile_m * TILE_M + tl.arange(0, TILE_M)
    tl.store(stats_ptr + 2 * tile_n * batch + samples, tile_max, mask=samples < batch)
    tl.store(stats_ptr + (2 * tile_n + 1) * batch + samples, tile_sum, mask=samples < batch)


@triton.jit
def merge_stats_kernel(
    stats_ptr,
    output_ptr,
    batch,
    num_tiles,
    MAX_TILES: tl.constexpr,
    SAMPLES: tl.constexpr,
):
    samples = tl.program_id(0) * SAMPLES + tl.arange(0, SAMPLES)
    tiles = tl.arange(0, MAX_TILES)[:, None]
    mask = (tiles < num_tiles) & (samples[None, :] < batch)
    ptrs = stats_ptr + 2 * tiles * batch + samples[None, :]
    maxima = tl.load(ptrs, mask=mask, other=-1e30)
    sums = tl.load(ptrs + batch, mask=mask, other=0.0)
    overall = tl.max(maxima, axis=0)
    total = tl.sum(sums * tl.exp(maxima - overall[None, :]), axis=0)
    tl.store(output_ptr + samples, overall + tl.log(total), mask=samples < batch)


class ModelNew(nn.Module):
    """Linear, scale, LeakyReLU, clamp and logsumexp in two launches."""

    def __init__(self, in_features: int, out_features: int, limit: float):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out_features, in_features = self.linear.weight.shape
        assert x.dim() == 2 and x.size(1) == in_features, f"Expected (batch, {in_features})"
        batch = x.size(0)
        num_tiles = triton.cdiv(out_features, TILE_N)
        stats = torch.empty((num_tiles, 2, batch), device=x.device, dtype=torch.float32)
        output = torch.empty((batch, 1), device=x.device, dtype=torch.float32)

        linear_tile_stats_kernel[lambda cfg: (num_tiles, triton.cdiv(batch, cfg["TILE_M"]))](
            x.contiguous(),
            self.linear.weight,
            self.linear.bias,
            self.scale,
            stats,
            batch,
            in_features,
            out_features,
            0.1,
            float(self.limit),
            TILE_N=TILE_N,
        )
        merge_stats_kernel[(triton.cdiv(batch, 32),)](
            stats, output, batch, num_tiles, MAX_TILES=triton.next_power_of_2(num_tiles), SAMPLES=32
        )
        return output
