"""TF32 tiles; the last tile of a row block to arrive finishes the reduction."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _tile(
    x_ptr,
    w_ptr,
    bias_ptr,
    scale_ptr,
    scratch,
    tickets,
    out_ptr,
    rows,
    limit,
    DEPTH: tl.constexpr,
    TILES: tl.constexpr,
):
    tile, band = tl.program_id(0), tl.program_id(1)
    r = band * 128 + tl.arange(0, 128)
    c = tile * 128 + tl.arange(0, 128)
    d = tl.arange(0, 32)
    a_ptrs = x_ptr + tl.minimum(r, rows - 1)[:, None] * DEPTH + d[None, :]
    b_ptrs = w_ptr + c[None, :] * DEPTH + d[:, None]
    acc = tl.zeros((128, 128), tl.float32)
    for _ in range(DEPTH // 32):
        acc = tl.dot(tl.load(a_ptrs), tl.load(b_ptrs), acc, input_precision="tf32")
        a_ptrs += 32
        b_ptrs += 32
    acc = (acc + tl.load(bias_ptr + c)[None, :]) * tl.load(scale_ptr + c)[None, :]
    acc = tl.clamp(tl.maximum(acc, acc * 0.1), -limit, limit)
    tl.store(scratch + r * TILES + tile, tl.sum(tl.exp2(acc * 1.44269504), 1))
    tl.debug_barrier()
    if tl.atomic_add(tickets + band, 1, sem="acq_rel") == TILES - 1:
        where = r[:, None] * TILES + tl.arange(0, TILES)[None, :]
        sums = tl.load(scratch + where, cache_modifier=".cg")
        tl.store(out_ptr + r, tl.log(tl.sum(sums, 1)), mask=r < rows)
        tl.store(tickets + band, 0)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = float(limit)
        self._work = {}
        self._weight = None

    def forward(self, x):
        rows, depth = x.shape
        bands, tiles = (rows + 127) // 128, self.linear.out_features // 128
        if self._weight is None:
            # round to nearest; the tensor core only truncates
            bits = self.linear.weight.detach().view(torch.int32)
            self._weight = ((bits + 4096) & -8192).view(torch.float32)
        if bands not in self._work:
            self._work[bands] = (
                x.new_empty(bands * 128, tiles),
                x.new_zeros(bands, dtype=torch.int32),
            )
        out = x.new_empty(rows, 1)
        _tile[(tiles, bands)](
            x.contiguous(),
            self._weight,
            self.linear.bias,
            self.scale,
            *self._work[bands],
            out,
            rows,
            self.limit,
            depth,
            tiles,
            num_warps=8,
            num_stages=3,
        )
        return out
