"""MBConv block with squeeze-excite, in float16.

The expanded tensor never reaches memory. The depthwise kernel computes it again from
the 32 input channels, on the tensor cores, for each horizontal shift.

Stage one, by regime:
    sweep   Walks down a band of rows and keeps two unfinished output rows in
            registers. It reads a zero-padded NHWC copy of x by TMA.
    flat    Takes any run of pixels and makes all nine taps from NCHW x.
Stage two:
    The gate scales the columns of the projection matrix, once for each image. The
    projection is then a plain GEMM. Small inputs do both in one kernel.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SETTINGS = {
    "sweep": dict(channels=64, pixels=64, band=14, warps=4, stages=3),
    "sweep_narrow": dict(channels=64, pixels=32, band=8, warps=4, stages=3),
    "flat": dict(channels=64, pixels=32, warps=4, stages=1),
    "project_tma": dict(pixels=64, tiles=7, warps=4, stages=3),
    "project": dict(pixels=64, warps=4, stages=1),
}


@triton.jit
def relu6(v):
    return tl.minimum(tl.maximum(v, 0.0), 6.0)


@triton.jit
def hardswish(v):
    return v * tl.minimum(tl.maximum(v * (1.0 / 6.0) + 0.5, 0.0), 1.0)


###############################################################################
# Expand and depthwise
###############################################################################


@triton.jit
def to_padded_nhwc(
    src,
    dst,
    C: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    PIXELS: tl.constexpr,
):
    image = tl.program_id(1)
    p = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    c = tl.arange(0, C)
    inside = (p < H * W)[None, :]
    tile = tl.load(src + (image * C + c[:, None]) * (H * W) + p[None, :], mask=inside)
    cell = (image * (H + 2) + p // W + 1) * (W + 2) + p % W + 1
    tl.store(dst + cell[None, :] * C + c[:, None], tile, mask=inside)


@triton.jit
def tap(table, index, ch, HIDDEN: tl.constexpr):
    return tl.load(table + index * HIDDEN + ch)[:, None]


@triton.jit
def shifted_row(padded, w_expand, bias, cell, valid):
    e = tl.dot(w_expand, padded.load([cell, 0]).T) + bias
    # A ceiling of zero makes the depthwise padding.
    return tl.minimum(tl.maximum(e, 0.0), tl.where(valid, 6.0, 0.0)[None, :])


@triton.jit
def sweep_depthwise(
    padded,
    expand_w,
    table,
    hidden_out,
    sums,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
    BAND: tl.constexpr,
):
    STRIPS: tl.constexpr = (W + PIXELS - 1) // PIXELS
    ch = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    piece = tl.program_id(1)
    image = tl.program_id(2)
    y0 = (piece // STRIPS) * BAND
    x0 = (piece % STRIPS) * PIXELS
    col = x0 + tl.arange(0, PIXELS)

    w_expand = tl.load(expand_w + ch[:, None] * C + tl.arange(0, C)[None, :])
    k00 = tap(table, 0, ch, HIDDEN)
    k01 = tap(table, 1, ch, HIDDEN)
    k02 = tap(table, 2, ch, HIDDEN)
    k10 = tap(table, 3, ch, HIDDEN)
    k11 = tap(table, 4, ch, HIDDEN)
    k12 = tap(table, 5, ch, HIDDEN)
    k20 = tap(table, 6, ch, HIDDEN)
    k21 = tap(table, 7, ch, HIDDEN)
    k22 = tap(table, 8, ch, HIDDEN)
    b_expand = tap(table, 9, ch, HIDDEN)
    b_depth = tap(table, 10, ch, HIDDEN)

    target = hidden_out + (image * HIDDEN + ch)[:, None] * (H * W) + col[None, :]
    older = tl.zeros((CHANNELS, PIXELS), tl.float32)  # lacks its bottom taps
    newer = tl.zeros((CHANNELS, PIXELS), tl.float32)  # has only its top taps
    pooled = tl.zeros((CHANNELS,), tl.float32)

    # r counts padded rows. Reading row r completes output row r - 2.
    for r in range(y0, tl.minimum(y0 + BAND, H) + 2):
        cell = (image * (H + 2) + r) * (W + 2) + x0
        real = (r >= 1) & (r <= H)

        e = shifted_row(padded, w_expand, b_expand, cell, real & (col >= 1))
        done = older + k20 * e
        older = newer + k10 * e
        newer = b_depth + k00 * e

        e = shifted_row(padded, w_expand, b_expand, cell + 1, real & (col < W))
        done += k21 * e
        older += k11 * e
        newer += k01 * e

        e = shifted_row(padded, w_expand, b_expand, cell + 2, real & (col < W - 1))
        done += k22 * e
        older += k12 * e
        newer += k02 * e

        keep = ((col < W) & (r >= y0 + 2))[None, :]
        h = tl.where(keep, hardswish(done), 0.0)
        pooled += tl.sum(h, 1)
        tl.store(target + (r - 2) * W, h.to(tl.float16), mask=keep)

    tl.store(sums + (image * tl.num_programs(1) + piece) * HIDDEN + ch, pooled)


@triton.jit
def flat_depthwise(
    x,
    expand_w,
    table,
    hidden_out,
    sums,
    height,
    width,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
):
    ch = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    piece = tl.program_id(1)
    image = tl.program_id(2)
    area = height * width
    p = piece * PIXELS + tl.arange(0, PIXELS)
    c = tl.arange(0, C)
    row = p // width
    col = p % width

    w_expand = tl.load(expand_w + ch[:, None] * C + c[None, :])
    b_expand = tap(table, 9, ch, HIDDEN)
    source = x + (image * C + c)[:, None] * area + p[None, :]
    acc = tl.zeros((CHANNELS, PIXELS), tl.float32) + tap(table, 10, ch, HIDDEN)
    for t in range(9):
        dy = t // 3 - 1
        dx = t % 3 - 1
        valid = (row + dy >= 0) & (row + dy < height)
        valid = valid & (col + dx >= 0) & (col + dx < width)
        patch = tl.load(source + dy * width + dx, mask=valid[None, :], other=0.0)
        e = relu6(tl.dot(w_expand, patch) + b_expand)
        acc += tl.where(valid[None, :], e, 0.0) * tap(table, t, ch, HIDDEN)

    inside = (p < area)[None, :]
    h = tl.where(inside, hardswish(acc), 0.0)
    tl.store(
        hidden_out + (image * HIDDEN + ch)[:, None] * area + p[None, :],
        h.to(tl.float16),
        mask=inside,
    )
    tl.store(sums + (image * tl.num_programs(1) + piece) * HIDDEN + ch, tl.sum(h, 1))


###############################################################################
# Squeeze and project
###############################################################################


@triton.jit
def excite(
    sums,
    squeeze_w,
    table,
    image,
    pieces,
    inv_area,
    outputs,
    HIDDEN: tl.constexpr,
):
    ch = tl.arange(0, HIDDEN)
    total = tl.zeros((8, HIDDEN), tl.float32)
    for first in range(0, pieces, 8):
        piece = first + tl.arange(0, 8)[:, None]
        total += tl.load(
            sums + (image * pieces + piece) * HIDDEN + ch[None, :],
            mask=piece < pieces,
            other=0.0,
        )
    mean = tl.sum(total, 0) * inv_area
    w = tl.load(squeeze_w + outputs[:, None] * HIDDEN + ch[None, :]).to(tl.float32)
    logit = tl.sum(w * mean[None, :], 1) + tl.load(table + 11 * HIDDEN + outputs)
    return tl.sigmoid(logit)


@triton.jit
def gate_projection(
    sums,
    squeeze_w,
    table,
    project_w,
    gated_w,
    pieces,
    inv_area,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    SLICE: tl.constexpr,
):
    image = tl.program_id(1)
    ch = tl.program_id(0) * SLICE + tl.arange(0, SLICE)
    gate = excite(sums, squeeze_w, table, image, pieces, inv_area, ch, HIDDEN)
    at = tl.arange(0, C)[:, None] * HIDDEN + ch[None, :]
    w = tl.load(project_w + at).to(tl.float32) * gate[None, :]
    tl.store(gated_w + image * C * HIDDEN + at, w.to(tl.float16))


@triton.jit
def project_streaming(
    hidden_desc,
    gated_w,
    project_b,
    x,
    out,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    AREA: tl.constexpr,
    PIXELS: tl.constexpr,
    TILES: tl.constexpr,
):
    # The newest images go first. They are the most likely to be in L2.
    image = tl.num_programs(1) - 1 - tl.program_id(1)
    c = tl.arange(0, C)
    w = tl.load(
        gated_w + (image * C + c)[None, :] * HIDDEN + tl.arange(0, HIDDEN)[:, None]
    )
    bias = tl.load(project_b + c).to(tl.float32)[None, :]
    first = tl.program_id(0) * TILES
    for tile in range(first, tl.minimum(first + TILES, tl.cdiv(AREA, PIXELS))):
        p = tile * PIXELS + tl.arange(0, PIXELS)[:, None]
        at = (image * C + c)[None, :] * AREA + p
        skip = tl.load(x + at, mask=p < AREA, other=0.0)
        h = hidden_desc.load([image * HIDDEN, tile * PIXELS])
        y = tl.dot(h.T, w) + bias + skip.to(tl.float32)
        tl.store(out + at, y.to(tl.float16), mask=p < AREA)


@triton.jit
def gate_and_project(
    hidden,
    sums,
    squeeze_w,
    table,
    project_w,
    project_b,
    x,
    out,
    area,
    pieces,
    inv_area,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    PIXELS: tl.constexpr,
):
    image = tl.program_id(1)
    c = tl.arange(0, C)
    ch = tl.arange(0, HIDDEN)
    p = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[None, :]
    gate = excite(sums, squeeze_w, table, image, pieces, inv_area, ch, HIDDEN)
    w = tl.load(project_w + c[:, None] * HIDDEN + ch[None, :]).to(tl.float32)
    h = tl.load(
        hidden + (image * HIDDEN + ch)[:, None] * area + p, mask=p < area, other=0.0
    )
    y = tl.dot((w * gate[None, :]).to(tl.float16), h)
    y += tl.load(project_b + c).to(tl.float32)[:, None]
    at = (image * C + c)[:, None] * area + p
    y += tl.load(x + at, mask=p < area, other=0.0).to(tl.float32)
    tl.store(out + at, y.to(tl.float16), mask=p < area)


###############################################################################
# Host
###############################################################################


class Buffers:
    def __init__(self, x, hidden):
        n, c, h, w = x.shape
        large = n * h * w >= 16384
        if large and w > 32:
            self.front = "sweep"
        elif large and w >= 16:
            self.front = "sweep_narrow"
        else:
            self.front = "flat"
        self.back = "project_tma" if large and (h * w) % 8 == 0 else "project"

        s = SETTINGS[self.front]
        if self.front == "flat":
            self.pieces = triton.cdiv(h * w, s["pixels"])
        else:
            self.pieces = triton.cdiv(h, s["band"]) * triton.cdiv(w, s["pixels"])
            self.padded = x.new_zeros(n * (h + 2) * (w + 2), c)
            self.padded_desc = TensorDescriptor.from_tensor(
                self.padded, [s["pixels"], c]
            )
        self.hidden = x.new_empty(n * hidden, h * w)
        self.sums = x.new_empty(n, self.pieces, hidden, dtype=torch.float32)
        if self.back == "project_tma":
            self.gated = x.new_empty(n, c, hidden)
            self.hidden_desc = TensorDescriptor.from_tensor(
                self.hidden, [hidden, SETTINGS[self.back]["pixels"]]
            )


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        half = torch.float16
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=half)
        self.depthwise = nn.Conv2d(
            hidden, hidden, 3, padding=1, groups=hidden, dtype=half
        )
        self.squeeze = nn.Linear(hidden, hidden, dtype=half)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=half)
        self.hidden = hidden
        self.table = None
        self.by_shape = {}

    def build_table(self):
        """Rows 0 to 8 are the taps. Then come three biases."""
        rows = [
            self.depthwise.weight.reshape(self.hidden, 9).t(),
            self.expand.bias[None],
            self.depthwise.bias[None],
            self.squeeze.bias[None],
        ]
        return torch.cat(rows).detach().float().contiguous()

    def stage_one(self, x, buf):
        n, c, h, w = x.shape
        s = SETTINGS[buf.front]
        grid = (self.hidden // s["channels"], buf.pieces, n)
        if buf.front == "flat":
            flat_depthwise[grid](
                x,
                self.expand.weight,
                self.table,
                buf.hidden,
                buf.sums,
                h,
                w,
                C=c,
                HIDDEN=self.hidden,
                CHANNELS=s["channels"],
                PIXELS=s["pixels"],
                num_warps=s["warps"],
                num_stages=s["stages"],
            )
            return
        to_padded_nhwc[(triton.cdiv(h * w, 128), n)](
            x,
            buf.padded,
            C=c,
            H=h,
            W=w,
            PIXELS=128,
        )
        sweep_depthwise[grid](
            buf.padded_desc,
            self.expand.weight,
            self.table,
            buf.hidden,
            buf.sums,
            C=c,
            HIDDEN=self.hidden,
            H=h,
            W=w,
            CHANNELS=s["channels"],
            PIXELS=s["pixels"],
            BAND=s["band"],
            num_warps=s["warps"],
            num_stages=s["stages"],
        )

    def stage_two(self, x, buf, out):
        n, c, h, w = x.shape
        area = h * w
        s = SETTINGS[buf.back]
        if buf.back == "project":
            gate_and_project[(triton.cdiv(area, s["pixels"]), n)](
                buf.hidden,
                buf.sums,
                self.squeeze.weight,
                self.table,
                self.project.weight,
                self.project.bias,
                x,
                out,
                area,
                buf.pieces,
                1.0 / area,
                C=c,
                HIDDEN=self.hidden,
                PIXELS=s["pixels"],
                num_warps=s["warps"],
                num_stages=s["stages"],
            )
            return
        gate_projection[(self.hidden // 32, n)](
            buf.sums,
            self.squeeze.weight,
            self.table,
            self.project.weight,
            buf.gated,
            buf.pieces,
            1.0 / area,
            C=c,
            HIDDEN=self.hidden,
            SLICE=32,
        )
        project_streaming[(triton.cdiv(area, s["pixels"] * s["tiles"]), n)](
            buf.hidden_desc,
            buf.gated,
            self.project.bias,
            x,
            out,
            C=c,
            HIDDEN=self.hidden,
            AREA=area,
            PIXELS=s["pixels"],
            TILES=s["tiles"],
            num_warps=s["warps"],
            num_stages=s["stages"],
        )

    def forward(self, x):
        x = x.contiguous()
        if self.table is None:
            self.table = self.build_table()
        buf = self.by_shape.get(x.shape)
        if buf is None:
            buf = self.by_shape[x.shape] = Buffers(x, self.hidden)
        out = torch.empty_like(x)
        self.stage_one(x, buf)
        self.stage_two(x, buf, out)
        return out


if __name__ == "__main__":
    from torch.nn.functional import hardswish as eager_hardswish, relu6 as eager_relu6

    net = ModelNew(32, 4).cuda()
    shapes = [(1, 4, 5), (2, 13, 18), (48, 56, 56), (40, 28, 28), (4, 67, 75)]
    with torch.no_grad():
        for n, h, w in shapes:
            x = 2 * torch.randn(n, 32, h, w, device="cuda", dtype=torch.float16)
            mid = eager_hardswish(net.depthwise(eager_relu6(net.expand(x))))
            mid = mid * net.squeeze(mid.mean((2, 3))).sigmoid()[..., None, None]
            worst = (net(x) - (x + net.project(mid))).abs().max().item()
            used = net.by_shape[x.shape]
            print(f"{n}x{h}x{w}: {used.front} + {used.back}, worst error {worst:.4f}")
