"""3x3 convolution, group norm, Mish, channel scale and 2x2 max pool.

Mish falls and then rises, so its maximum over a window is at the window's least
or greatest input. The convolution keeps only those two, plus its moments. A
negative scale needs the minimum of Mish, so such models keep all four corners.

Operands are float16 with float32 sums. Activations must fit float16's range.
"""

from types import SimpleNamespace

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _channels_last(
    src,
    dst,
    stride_n,
    stride_c,
    stride_h,
    stride_w,
    C: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    CP: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Repacks images or filters, padding the channels with zeros."""
    n = tl.program_id(1).to(tl.int64)
    p = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    c = tl.arange(0, CP)[None, :]
    at = n * stride_n + c * stride_c + p // W * stride_h + p % W * stride_w
    value = tl.load(src + at, (p < H * W) & (c < C), 0.0)
    tl.store(dst + (n * H * W + p) * CP + c, value.to(tl.float16), p < H * W)


@triton.jit
def _conv_windows(
    image,
    filters,
    bias,
    kept,
    moments,
    items,
    H: tl.constexpr,
    W: tl.constexpr,
    CP: tl.constexpr,
    K: tl.constexpr,
    TILES: tl.constexpr,
    PLANES: tl.constexpr,
    BK: tl.constexpr,
    BP: tl.constexpr,
):
    # Windows cover an odd last row or column too: the norm counts those pixels.
    WW: tl.constexpr = (W - 1) // 2
    k = tl.program_id(1) * BK + tl.arange(0, BK)
    c = tl.arange(0, CP)
    k_live = (k < K)[:, None]
    taps = filters + k[:, None] * (9 * CP) + c[None, :]
    b = tl.load(bias + k, k < K, 0.0)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        n = (item // TILES).to(tl.int64)
        tile = item % TILES
        p = tile * BP + tl.arange(0, BP)
        dst = kept + (n * K + k[:, None]) * (PLANES * TILES * BP) + p[None, :]
        low = tl.full((BK, BP), float("inf"), tl.float32)
        high = tl.full((BK, BP), float("-inf"), tl.float32)
        first = tl.zeros((BK,), tl.float32)
        second = tl.zeros((BK,), tl.float32)
        count = tl.zeros((BP,), tl.float32)
        for corner in range(4):
            y = p // WW * 2 + corner // 2
            x = p % WW * 2 + corner % 2
            live = (y < H - 2) & (x < W - 2)
            src = image + (n * H * W + y * W + x)[None, :] * CP + c[:, None]
            acc = tl.zeros((BK, BP), tl.float32)
            for tap in tl.static_range(9):
                w = tl.load(taps + tap * CP, k_live, 0.0)
                a = tl.load(src + (tap // 3 * W + tap % 3) * CP, live[None, :], 0.0)
                acc = tl.dot(w, a, acc)
            first += tl.sum(acc, 1)
            second += tl.sum(acc * acc, 1)
            count += live.to(tl.float32)
            if PLANES == 2:
                low = tl.minimum(low, acc)
                high = tl.maximum(high, acc)
            else:
                tl.store(dst + corner * TILES * BP, acc.to(tl.float16), k_live)
        if PLANES == 2:
            tl.store(dst, low.to(tl.float16), k_live)
            tl.store(dst + TILES * BP, high.to(tl.float16), k_live)
        pixels = tl.sum(count, 0)
        slot = moments + ((n * K + k) * TILES + tile) * 2
        tl.store(slot, first + pixels * b, k < K)
        tl.store(slot + 1, second + b * (2.0 * first + pixels * b), k < K)


@triton.jit
def _group_stats(moments, group, pixels, eps, PARTS: tl.constexpr):
    first = tl.zeros((256,), tl.float32)
    second = tl.zeros((256,), tl.float32)
    for start in range(0, PARTS, 256):
        i = start + tl.arange(0, 256)
        slot = moments + (group * PARTS + i) * 2
        first += tl.load(slot, i < PARTS, 0.0)
        second += tl.load(slot + 1, i < PARTS, 0.0)
    mean = tl.sum(first, 0) / pixels
    var = tl.maximum(tl.sum(second, 0) / pixels - mean * mean, 0.0)
    return mean, tl.rsqrt(var + eps)


@triton.jit
def _reduce_stats(moments, stats, pixels, eps, PARTS: tl.constexpr):
    group = tl.program_id(0).to(tl.int64)
    mean, rstd = _group_stats(moments, group, pixels, eps, PARTS)
    tl.store(stats + 2 * group, mean)
    tl.store(stats + 2 * group + 1, rstd)


@triton.jit
def _finish(
    kept,
    stats,
    bias,
    gamma,
    beta,
    scale,
    out,
    pixels,
    eps,
    K: tl.constexpr,
    GROUP: tl.constexpr,
    PH: tl.constexpr,
    PW: tl.constexpr,
    WW: tl.constexpr,
    TILES: tl.constexpr,
    BP: tl.constexpr,
    PLANES: tl.constexpr,
    REDUCED: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    k = row % K
    if REDUCED:
        mean = tl.load(stats + row // GROUP * 2)
        rstd = tl.load(stats + row // GROUP * 2 + 1)
    else:
        mean, rstd = _group_stats(stats, row // GROUP, pixels, eps, GROUP * TILES)
    gain = tl.load(gamma + k) * rstd
    shift = tl.load(beta + k) + (tl.load(bias + k) - mean) * gain
    factor = tl.load(scale + k)
    p = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    if PW == WW:
        window = p
    else:
        window = p // PW * WW + p % PW
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for plane in tl.static_range(PLANES):
        src = kept + (row * PLANES + plane) * (TILES * BP) + window
        z = tl.load(src, p < PH * PW, 0.0).to(tl.float32) * gain + shift
        e = tl.exp(tl.minimum(z, 20.0))
        t = e * (e + 2.0)
        best = tl.maximum(best, z * (t / (t + 2.0)) * factor)
    tl.store(out + row * (PH * PW) + p, best, p < PH * PW)


def _repack(src, dst):
    n, c, h, w = src.shape
    _channels_last[(triton.cdiv(h * w, 256), n)](
        src,
        dst,
        *src.stride(),
        C=c,
        H=h,
        W=w,
        CP=dst.shape[-1],
        BLOCK=256,
    )


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        if in_channels > 128:
            raise ValueError("at most 128 input channels are supported")
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)
        self._cp = max(16, triton.next_power_of_2(in_channels))
        self._packed_from = None
        self._plans = {}

    def _prepare(self, x):
        """Checks the input and repacks the filters if they have changed."""
        weight = self.conv.weight
        if x.dim() != 4 or x.shape[1] != weight.shape[1] or min(x.shape[2:]) < 4:
            raise ValueError(f"expected (N, {weight.shape[1]}, H >= 4, W >= 4)")
        if x.dtype != torch.float32 or weight.dtype != torch.float32:
            raise TypeError("input and weights must be float32")
        if not x.is_cuda or x.device != weight.device:
            raise ValueError("input and weights must be on the same GPU")
        source = [(t.data_ptr(), t._version) for t in (weight, self.scale)]
        if source != self._packed_from:
            self._filters = x.new_empty(len(weight), 9, self._cp, dtype=torch.half)
            _repack(weight, self._filters)
            self._planes = 2 if bool((self.scale >= 0).all()) else 4
            self._plans.clear()
            self._packed_from = source

    def _plan(self, x):
        key = (x.shape, torch.cuda.current_stream().cuda_stream)
        if key in self._plans:
            return self._plans[key]
        if len(self._plans) == 8:
            self._plans.clear()
        n, _, h, w = x.shape
        k, groups = self.conv.out_channels, self.norm.num_groups
        sms = torch.cuda.get_device_properties(x.device).multi_processor_count
        windows = ((h - 1) // 2) * ((w - 1) // 2)
        # Narrow tiles fill the GPU at small batch. Large jobs run persistently.
        bp = 32 if n * windows < 64 * sms else 64
        tiles = triton.cdiv(windows, bp)
        programs = n * tiles if n * tiles <= 16 * sms else 4 * sms
        plan = self._plans[key] = SimpleNamespace(
            bp=bp,
            tiles=tiles,
            grid=(programs, triton.cdiv(k, 64)),
            reduced=k // groups * tiles > 512,
            image=x.new_empty(n, h, w, self._cp, dtype=torch.half),
            kept=x.new_empty(n, k, self._planes, tiles * bp, dtype=torch.half),
            moments=x.new_empty(n, k, tiles, 2),
            stats=x.new_empty(n * groups, 2),
        )
        return plan

    def forward(self, x):
        self._prepare(x)
        n, _, h, w = x.shape
        k, ph, pw = self.conv.out_channels, (h - 2) // 2, (w - 2) // 2
        out = x.new_empty(n, k, ph, pw)
        if n == 0:
            return out
        plan = self._plan(x)
        group = k // self.norm.num_groups
        pixels = float(group * (h - 2) * (w - 2))
        _repack(x, plan.image)
        _conv_windows[plan.grid](
            plan.image,
            self._filters,
            self.conv.bias,
            plan.kept,
            plan.moments,
            n * plan.tiles,
            H=h,
            W=w,
            CP=self._cp,
            K=k,
            TILES=plan.tiles,
            PLANES=self._planes,
            BK=64,
            BP=plan.bp,
            num_stages=2 if self._cp <= 32 else 1,
        )
        if plan.reduced:
            _reduce_stats[(len(plan.stats),)](
                plan.moments,
                plan.stats,
                pixels,
                self.norm.eps,
                PARTS=group * plan.tiles,
            )
        _finish[(n * k, triton.cdiv(ph * pw, 1024))](
            plan.kept,
            plan.stats if plan.reduced else plan.moments,
            self.conv.bias,
            self.norm.weight,
            self.norm.bias,
            self.scale,
            out,
            pixels,
            self.norm.eps,
            K=k,
            GROUP=group,
            PH=ph,
            PW=pw,
            WW=(w - 1) // 2,
            TILES=plan.tiles,
            BP=plan.bp,
            PLANES=self._planes,
            REDUCED=plan.reduced,
            BLOCK=1024,
        )
        return out


if __name__ == "__main__":
    F = nn.functional
    torch.set_grad_enabled(False)
    op = ModelNew(16, 64, 8).cuda()
    op.norm.weight.normal_()
    for signs in ("positive", "mixed"):
        for shape in [(64, 16, 66, 66), (3, 16, 22, 30), (16, 16, 259, 201)]:
            x = torch.randn(shape, device="cuda")
            want = F.max_pool2d(F.mish(op.norm(op.conv(x))) * op.scale, 2)
            for view in (x, x.contiguous(memory_format=torch.channels_last)):
                torch.testing.assert_close(op(view), want, atol=1e-2, rtol=1e-2)
            ms = triton.testing.do_bench(lambda: op(x))
            print(f"{shape}, {signs} scales: {ms * 1e3:.1f} us")
        op.scale[::2].neg_()
