"""Inverted residual block with squeeze and excitation.

The front half makes the depthwise output and its partial channel sums.
The gate is then folded into one projection matrix per image.
The back half applies that matrix and adds the input.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# channels and pixels per front program, rows per strip, pixels per back program
TUNING = {
    "tiny": dict(channels=32, pixels=32, rows=1, back=64, warps=4),
    "general": dict(channels=32, pixels=128, rows=1, back=128, warps=4),
    "march": dict(channels=64, pixels=32, rows=14, back=64, warps=4),
}


@triton.jit
def relu6(v):
    return tl.minimum(tl.maximum(v, 0.0), 6.0)


@triton.jit
def hardswish(v):
    return v * tl.minimum(tl.maximum(v * (1.0 / 6.0) + 0.5, 0.0), 1.0)


@triton.jit
def expand_at(
    image,
    w,
    bias,
    row,
    col,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
):
    """Expanded activations at the given pixels. Zero outside the image."""
    inside = ((row >= 0) & (row < H) & (col >= 0) & (col < W))[None, :]
    at = tl.arange(0, C)[:, None] * (H * W) + (row * W + col)[None, :]
    x = tl.load(image + at, mask=inside, other=0.0)
    return tl.where(inside, relu6(tl.dot(w, x) + bias), 0.0)


@triton.jit
def front_tiny(
    x_ptr,
    we_ptr,
    table_ptr,
    h_ptr,
    sums_ptr,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    BC: tl.constexpr,
    BP: tl.constexpr,
):
    # Small images are launch bound, so each tap repeats the expansion.
    part, n = tl.program_id(0), tl.program_id(2)
    ch = tl.program_id(1) * BC + tl.arange(0, BC)
    px = part * BP + tl.arange(0, BP)
    w = tl.load(we_ptr + ch[:, None] * C + tl.arange(0, C)[None, :])
    table = table_ptr + ch[:, None]
    bias = tl.load(table + 9 * E)
    image = x_ptr + n * (C * H * W)
    acc = tl.zeros((BC, BP), tl.float32) + tl.load(table + 10 * E)
    for tap in range(9):
        row = px // W + tap // 3 - 1
        col = px % W + tap % 3 - 1
        acc += tl.load(table + tap * E) * expand_at(image, w, bias, row, col, H, W, C)
    live = px[None, :] < H * W
    h = tl.where(live, hardswish(acc), 0.0)
    dst = h_ptr + (n * E + ch[:, None]) * (H * W) + px[None, :]
    tl.store(dst, h.to(tl.float16), mask=live)
    tl.store(sums_ptr + (n * tl.num_programs(0) + part) * E + ch, tl.sum(h, 1))


@triton.jit
def expand_general(
    x_ptr,
    we_ptr,
    table_ptr,
    e_ptr,
    P: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    BP: tl.constexpr,
):
    n = tl.program_id(1)
    px = tl.program_id(0) * BP + tl.arange(0, BP)[None, :]
    ch = tl.arange(0, E)[:, None]
    cin = tl.arange(0, C)
    w = tl.load(we_ptr + ch * C + cin[None, :])
    x = tl.load(x_ptr + (n * C + cin[:, None]) * P + px, mask=px < P, other=0.0)
    e = relu6(tl.dot(w, x) + tl.load(table_ptr + 9 * E + ch))
    tl.store(e_ptr + (n * E + ch) * P + px, e.to(tl.float16), mask=px < P)


@triton.jit
def depthwise_general(
    e_ptr,
    table_ptr,
    h_ptr,
    sums_ptr,
    H: tl.constexpr,
    W: tl.constexpr,
    E: tl.constexpr,
    BC: tl.constexpr,
    BP: tl.constexpr,
):
    part, n = tl.program_id(0), tl.program_id(2)
    ch = tl.program_id(1) * BC + tl.arange(0, BC)
    px = part * BP + tl.arange(0, BP)[None, :]
    at = (n * E + ch[:, None]) * (H * W) + px
    table = table_ptr + ch[:, None]
    acc = tl.zeros((BC, BP), tl.float32) + tl.load(table + 10 * E)
    for i in tl.static_range(3):
        for j in tl.static_range(3):
            row = px // W + (i - 1)
            col = px % W + (j - 1)
            ok = (row >= 0) & (row < H) & (col >= 0) & (col < W)
            e = tl.load(e_ptr + at + ((i - 1) * W + j - 1), mask=ok, other=0.0)
            acc += tl.load(table + (3 * i + j) * E) * e.to(tl.float32)
    h = tl.where(px < H * W, hardswish(acc), 0.0)
    tl.store(h_ptr + at, h.to(tl.float16), mask=px < H * W)
    tl.store(sums_ptr + (n * tl.num_programs(0) + part) * E + ch, tl.sum(h, 1))


@triton.jit
def front_march(
    x_ptr,
    we_ptr,
    table_ptr,
    h_ptr,
    sums_ptr,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    BC: tl.constexpr,
    BP: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Walk down a strip. The expanded tensor never reaches memory.

    Three shifted products give the horizontal taps. Two running rows carry
    the vertical ones.
    """
    part, n = tl.program_id(0), tl.program_id(2)
    across = (W + BP - 1) // BP
    top = (part // across) * ROWS
    col = (part % across) * BP + tl.arange(0, BP)
    ch = tl.program_id(1) * BC + tl.arange(0, BC)
    w = tl.load(we_ptr + ch[:, None] * C + tl.arange(0, C)[None, :])
    table = table_ptr + ch[:, None]
    k00 = tl.load(table)
    k01 = tl.load(table + E)
    k02 = tl.load(table + 2 * E)
    k10 = tl.load(table + 3 * E)
    k11 = tl.load(table + 4 * E)
    k12 = tl.load(table + 5 * E)
    k20 = tl.load(table + 6 * E)
    k21 = tl.load(table + 7 * E)
    k22 = tl.load(table + 8 * E)
    bias = tl.load(table + 9 * E)
    dw_bias = tl.load(table + 10 * E)

    image = x_ptr + n * (C * H * W)
    dst = h_ptr + (n * E + ch[:, None]) * (H * W) + col[None, :]
    older = tl.zeros((BC, BP), tl.float32)
    newer = tl.zeros((BC, BP), tl.float32)
    total = tl.zeros((BC, BP), tl.float32)
    for step in range(ROWS + 2):
        row = top + step - 1
        left = expand_at(image, w, bias, row, col - 1, H, W, C)
        mid = expand_at(image, w, bias, row, col, H, W, C)
        right = expand_at(image, w, bias, row, col + 1, H, W, C)
        done = older + k20 * left + k21 * mid + k22 * right
        older = newer + k10 * left + k11 * mid + k12 * right
        newer = dw_bias + k00 * left + k01 * mid + k02 * right
        live = (col[None, :] < W) & (step >= 2) & (row <= H)
        h = tl.where(live, hardswish(done), 0.0)
        total += h
        tl.store(dst + (row - 1) * W, h.to(tl.float16), mask=live)
    tl.store(sums_ptr + (n * tl.num_programs(0) + part) * E + ch, tl.sum(total, 1))


@triton.jit
def fold_gate(
    sums_ptr,
    ws_ptr,
    table_ptr,
    wp_ptr,
    folded_ptr,
    parts,
    P: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    BG: tl.constexpr,
):
    n = tl.program_id(1)
    mine = tl.program_id(0) * BG + tl.arange(0, BG)
    every = tl.arange(0, E)[None, :]
    pooled = tl.zeros((8, E), tl.float32)
    for first in range(0, parts, 8):
        p = first + tl.arange(0, 8)[:, None]
        src = sums_ptr + (n * parts + p) * E + every
        pooled += tl.load(src, mask=p < parts, other=0.0)
    mean = tl.sum(pooled, 0) / P
    ws = tl.load(ws_ptr + mine[:, None] * E + every).to(tl.float32)
    logit = tl.sum(ws * mean[None, :], 1) + tl.load(table_ptr + 11 * E + mine)
    at = tl.arange(0, C)[:, None] * E + mine[None, :]
    scaled = tl.load(wp_ptr + at).to(tl.float32) * tl.sigmoid(logit)[None, :]
    tl.store(folded_ptr + n * (C * E) + at, scaled.to(tl.float16))


@triton.jit
def back_general(
    h_ptr,
    folded_ptr,
    bias_ptr,
    x_ptr,
    out_ptr,
    P: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    BP: tl.constexpr,
):
    n = tl.program_id(1)
    px = tl.program_id(0) * BP + tl.arange(0, BP)[None, :]
    co = tl.arange(0, C)[:, None]
    ch = tl.arange(0, E)
    w = tl.load(folded_ptr + (n * C + co) * E + ch[None, :])
    h = tl.load(h_ptr + (n * E + ch[:, None]) * P + px, mask=px < P, other=0.0)
    at = (n * C + co) * P + px
    y = tl.dot(w, h) + tl.load(bias_ptr + co).to(tl.float32)
    y += tl.load(x_ptr + at, mask=px < P, other=0.0).to(tl.float32)
    tl.store(out_ptr + at, y.to(tl.float16), mask=px < P)


@triton.jit
def back_tma(
    h_desc,
    folded_ptr,
    bias_ptr,
    x_ptr,
    out_ptr,
    P: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    BP: tl.constexpr,
):
    # Newest images first: they are the most likely to be in L2.
    n = tl.num_programs(1) - 1 - tl.program_id(1)
    co = tl.arange(0, C)[:, None]
    w = tl.load(folded_ptr + (n * C + co) * E + tl.arange(0, E)[None, :])
    bias = tl.load(bias_ptr + co).to(tl.float32)
    for tile in range(tl.program_id(0), (P + BP - 1) // BP, tl.num_programs(0)):
        h = h_desc.load([n * E, tile * BP])
        px = tile * BP + tl.arange(0, BP)[None, :]
        at = (n * C + co) * P + px
        x = tl.load(x_ptr + at, mask=px < P, other=0.0)
        y = tl.dot(w, h) + bias + x.to(tl.float32)
        tl.store(out_ptr + at, y.to(tl.float16), mask=px < P)


def route_for(batch, height, width):
    if batch * height * width <= 4096:
        return "tiny"
    if width % 8 == 0 and width >= 24 and height >= 14:
        return "march"
    return "general"


class Scratch:
    def __init__(self, x, hidden):
        batch, channels, height, width = x.shape
        pixels = height * width
        if batch * hidden * pixels >= 2**31 or batch > 65535:
            raise ValueError("input is too large for 32-bit indexing")
        self.route = route_for(batch, height, width)
        self.tune = t = TUNING[self.route]
        if self.route == "march":
            strips = triton.cdiv(height, t["rows"])
            self.parts = strips * triton.cdiv(width, t["pixels"])
        else:
            self.parts = triton.cdiv(pixels, t["pixels"])
        self.front_grid = (self.parts, hidden // t["channels"], batch)
        self.h = x.new_empty((batch * hidden, pixels))
        self.sums = x.new_empty((batch, self.parts, hidden), dtype=torch.float32)
        self.folded = x.new_empty((batch, channels, hidden))
        self.expanded = torch.empty_like(self.h) if self.route == "general" else None

        tiles = triton.cdiv(pixels, t["back"])
        if self.route == "march":
            sms = torch.cuda.get_device_properties(x.device).multi_processor_count
            self.back_source = TensorDescriptor.from_tensor(self.h, [hidden, t["back"]])
            self.back_grid = (min(tiles, max(1, 3 * sms // batch)), batch)
        else:
            self.back_source = self.h
            self.back_grid = (tiles, batch)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        if channels not in (16, 32, 64) or hidden not in (64, 128, 256):
            raise ValueError(f"unsupported widths: {channels} -> {hidden}")
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(
            hidden,
            hidden,
            3,
            padding=1,
            groups=hidden,
            dtype=torch.float16,
        )
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self.channels = channels
        self.hidden = hidden
        self._table = None
        self._table_key = None
        self._scratch = {}

    def channel_table(self):
        """float32 rows: nine taps, then the expand, depthwise and squeeze biases."""
        taps = self.depthwise.weight
        biases = (self.expand.bias, self.depthwise.bias, self.squeeze.bias)
        key = [(p.data_ptr(), p._version) for p in (taps, *biases)]
        if key != self._table_key:
            rows = torch.cat([taps.reshape(self.hidden, 9).T, torch.stack(biases)])
            self._table = rows.detach().float().contiguous()
            self._table_key = key
        return self._table

    def front(self, x, s, table):
        batch, _, height, width = x.shape
        t = s.tune
        sizes = dict(
            H=height,
            W=width,
            E=self.hidden,
            BC=t["channels"],
            BP=t["pixels"],
            num_warps=t["warps"],
        )
        if s.route == "march":
            front_march[s.front_grid](
                x,
                self.expand.weight,
                table,
                s.h,
                s.sums,
                C=self.channels,
                ROWS=t["rows"],
                num_stages=2,
                **sizes,
            )
        elif s.route == "tiny":
            front_tiny[s.front_grid](
                x,
                self.expand.weight,
                table,
                s.h,
                s.sums,
                C=self.channels,
                num_stages=1,
                **sizes,
            )
        else:
            expand_general[(triton.cdiv(height * width, 64), batch)](
                x,
                self.expand.weight,
                table,
                s.expanded,
                P=height * width,
                C=self.channels,
                E=self.hidden,
                BP=64,
                num_warps=4,
            )
            depthwise_general[s.front_grid](s.expanded, table, s.h, s.sums, **sizes)

    def forward(self, x):
        if x.dim() != 4 or x.shape[1] != self.channels:
            raise ValueError(f"need (N, {self.channels}, H, W), got {tuple(x.shape)}")
        if not x.is_cuda or x.dtype != torch.float16:
            raise TypeError("need float16 on the GPU")
        x = x.contiguous()
        if not x.numel():
            return torch.empty_like(x)
        key = (x.shape, x.device, torch.cuda.current_stream().cuda_stream)
        if key not in self._scratch:
            self._scratch[key] = Scratch(x, self.hidden)
        s = self._scratch[key]
        table = self.channel_table()
        pixels = x.shape[2] * x.shape[3]

        self.front(x, s, table)
        fold_gate[(self.hidden // 32, x.shape[0])](
            s.sums,
            self.squeeze.weight,
            table,
            self.project.weight,
            s.folded,
            s.parts,
            P=pixels,
            C=self.channels,
            E=self.hidden,
            BG=32,
            num_warps=4,
        )
        out = torch.empty_like(x)
        back = back_tma if s.route == "march" else back_general
        back[s.back_grid](
            s.back_source,
            s.folded,
            self.project.bias,
            x,
            out,
            P=pixels,
            C=self.channels,
            E=self.hidden,
            BP=s.tune["back"],
            num_warps=4,
            num_stages=3,
        )
        return out


if __name__ == "__main__":

    @torch.no_grad()
    def main():
        net = ModelNew(32, 4).cuda()
        for n, rows, cols in ((1, 4, 5), (2, 13, 18), (6, 37, 41), (48, 56, 56)):
            for gain in (0.25, 16.0, 2.0):
                x = (gain * torch.randn(n, 32, rows, cols, device="cuda")).half()
                h = F.hardswish(net.depthwise(F.relu6(net.expand(x))))
                gate = net.squeeze(h.mean((2, 3))).sigmoid()
                want = x + net.project(h * gate[..., None, None])
                torch.testing.assert_close(net(x), want, atol=1e-2, rtol=1e-2)
            micros = 1e3 * triton.testing.do_bench(lambda: net(x))
            print(f"{tuple(x.shape)} {route_for(n, rows, cols)}: {micros:.1f} us")

    main()
