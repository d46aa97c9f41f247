"""The whole block in two launches.

The expansion has K = 32, so it is cheaper to redo than to store. The first kernel
recomputes it for each of the nine taps and accumulates the depthwise result in
registers. It writes the activation channels-last, with partial channel sums.
The last tile of each image turns those sums into the squeeze gate.

The second kernel gates the projection weights, multiplies, and adds the residual.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def expand_depthwise(
    inp,
    w_exp,
    b_exp,
    w_dw,
    b_dw,
    w_se,
    b_se,
    act,
    sums,
    gates,
    seen,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    CI: tl.constexpr,
    CH: tl.constexpr,
    PX: tl.constexpr,
    TILES: tl.constexpr,
):
    AREA: tl.constexpr = ROWS * COLS
    tile = tl.program_id(0)
    img = tl.program_id(1)
    px = tile * PX + tl.arange(0, PX)
    ci = tl.arange(0, CI)
    ch = tl.arange(0, CH)

    lift = tl.load(w_exp + ch[None, :] * CI + ci[:, None])
    lift_bias = tl.load(b_exp + ch).to(tl.float32)[None, :]
    centre = inp + (img * CI + ci[None, :]) * AREA + px[:, None]

    conv = tl.zeros([PX, CH], tl.float32)
    for tap in range(9):
        dy = tap // 3 - 1
        dx = tap % 3 - 1
        r = px // COLS + dy
        c = px % COLS + dx
        inside = ((r >= 0) & (r < ROWS) & (c >= 0) & (c < COLS))[:, None]
        wide = tl.dot(tl.load(centre + dy * COLS + dx, mask=inside, other=0.0), lift) + lift_bias
        wide = tl.where(inside, tl.clamp(wide, 0.0, 6.0), 0.0)
        conv += wide * tl.load(w_dw + ch * 9 + tap).to(tl.float32)[None, :]

    conv += tl.load(b_dw + ch).to(tl.float32)[None, :]
    live = px[:, None] < AREA
    swish = tl.where(live, conv * tl.clamp(conv * (1.0 / 6.0) + 0.5, 0.0, 1.0), 0.0)
    tl.store(act + (img * AREA + px[:, None]) * CH + ch[None, :], swish.to(tl.float16), mask=live)
    tl.store(sums + (img * TILES + tile) * CH + ch, tl.sum(swish, 0))

    tl.debug_barrier()
    if tl.atomic_add(seen + img, 1, sem="acq_rel") == TILES - 1:
        avg = tl.zeros([CH], tl.float32)
        for t in range(TILES):
            avg += tl.load(sums + (img * TILES + t) * CH + ch, cache_modifier=".cg")
        avg = avg / AREA
        for o0 in range(0, CH, 32):
            o = o0 + tl.arange(0, 32)
            z = tl.sum(tl.load(w_se + o[:, None] * CH + ch[None, :]) * avg[None, :], 1)
            tl.store(gates + img * CH + o, tl.sigmoid(z + tl.load(b_se + o)))
        tl.store(seen + img, 0)


@triton.jit
def gate_project(
    act,
    gates,
    w_out,
    b_out,
    inp,
    out,
    AREA: tl.constexpr,
    CI: tl.constexpr,
    CH: tl.constexpr,
    PX: tl.constexpr,
):
    img = tl.program_id(1)
    px = (tl.program_id(0) * PX + tl.arange(0, PX))[:, None]
    ci = tl.arange(0, CI)[None, :]
    ch = tl.arange(0, CH)

    w = tl.load(w_out + ci * CH + ch[:, None]) * tl.load(gates + img * CH + ch)[:, None]
    h = tl.load(act + (img * AREA + px) * CH + ch[None, :], mask=px < AREA, other=0.0)
    y = tl.dot(h, w.to(tl.float16)) + tl.load(b_out + ci)
    nchw = (img * CI + ci) * AREA + px
    y += tl.load(inp + nchw, mask=px < AREA, other=0.0)
    tl.store(out + nchw, y.to(tl.float16), mask=px < AREA)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self.work = {}

    def forward(self, x):
        n, ci, rows, cols = x.shape
        assert ci == self.expand.in_channels, "wrong channel count"
        x = x.contiguous()
        ch, area = self.expand.out_channels, rows * cols
        tiles = triton.cdiv(area, 64)

        if x.shape not in self.work:
            self.work[x.shape] = (
                x.new_empty((n, area, ch)),
                x.new_empty((n, tiles, ch), dtype=torch.float32),
                x.new_empty((n, ch), dtype=torch.float32),
                x.new_zeros((n,), dtype=torch.int32),
            )
        act, sums, gates, seen = self.work[x.shape]

        expand_depthwise[(tiles, n)](
            x,
            self.expand.weight, self.expand.bias,
            self.depthwise.weight, self.depthwise.bias,
            self.squeeze.weight, self.squeeze.bias,
            act, sums, gates, seen,
            ROWS=rows, COLS=cols, CI=ci, CH=ch, PX=64, TILES=tiles,
            num_warps=4, num_stages=2,
        )
        out = torch.empty_like(x)
        gate_project[(triton.cdiv(area, 128), n)](
            act, gates, self.project.weight, self.project.bias, x, out,
            AREA=area, CI=ci, CH=ch, PX=128, num_warps=4,
        )
        return out
