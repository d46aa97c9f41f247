"""Inverted residual in two launches.

The first kernel marches down a band of rows. For each row it expands three
shifted copies on tensor cores and feeds three rolling depthwise accumulators,
so the expanded tensor stays in registers. It also emits channel sums.
The second kernel finds the squeeze gate, folds it into the projection matrix and
streams its share of the image through that matrix.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _expand(we, be, src, ok):
    v = tl.dot(we, tl.load(src, mask=ok, other=0.0)) + be
    v = tl.inline_asm_elementwise(
        "{ .reg .b32 z, s; mov.b32 z, 0; mov.b32 s, 0x46004600; max.f16x2 z, $1, z; min.f16x2 $0, z, s; }",
        "=r,r", [v.to(tl.float16)], dtype=tl.float16, is_pure=True, pack=2)
    return tl.where(ok, v, tl.zeros_like(v))


@triton.jit
def _front(X, WE, BE, WD, BD, MID, SUMS, H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, HID: tl.constexpr,
           BAND: tl.constexpr, BW: tl.constexpr):
    ch = tl.program_id(0) * 64 + tl.arange(0, 64)
    band = tl.program_id(1)
    n = tl.program_id(2)
    ci = tl.arange(0, C)
    px = tl.arange(0, BW)[None, :]
    we = tl.load(WE + ch[:, None] * C + ci[None, :])
    be = tl.load(BE + ch).to(tl.float32)[:, None]
    bd = tl.load(BD + ch)[:, None]
    t = WD + ch[:, None] * 9
    k0, k1, k2 = tl.load(t), tl.load(t + 1), tl.load(t + 2)
    k3, k4, k5 = tl.load(t + 3), tl.load(t + 4), tl.load(t + 5)
    k6, k7, k8 = tl.load(t + 6), tl.load(t + 7), tl.load(t + 8)

    y0 = band * BAND
    older = tl.zeros((64, BW), tl.float16)
    newer = tl.zeros((64, BW), tl.float16)
    total = tl.zeros((64,), tl.float32)
    for y in range(y0 - 1, tl.minimum(y0 + BAND, H) + 1):
        src = X + ((n * C + ci[:, None]) * H + y) * W + px
        row_ok = (y >= 0) & (y < H)
        a = _expand(we, be, src - 1, row_ok & (px >= 1) & (px <= W))
        b = _expand(we, be, src, row_ok & (px < W))
        c = _expand(we, be, src + 1, row_ok & (px < W - 1))
        done = (older + a * k6 + b * k7 + c * k8).to(tl.float32)
        older = newer + a * k3 + b * k4 + c * k5
        newer = bd + a * k0 + b * k1 + c * k2
        if y > y0:
            act = done * tl.clamp(done * (1.0 / 6.0) + 0.5, 0.0, 1.0)
            total += tl.sum(tl.where(px < W, act, 0.0), 1)
            tl.store(MID + ((n * HID + ch[:, None]) * H + y - 1) * W + px, act.to(tl.float16), mask=px < W)
    tl.store(SUMS + (n * tl.num_programs(1) + band) * HID + ch, total)


@triton.jit
def _back(X, MID, SUMS, WS, BS, WP, BP, OUT, P: tl.constexpr, C: tl.constexpr, HID: tl.constexpr,
          BANDS: tl.constexpr, BLOCK: tl.constexpr):
    n = tl.num_programs(1) - 1 - tl.program_id(1)  # the last images written are still in L2
    h = tl.arange(0, HID)
    c = tl.arange(0, C)
    mean = tl.zeros((HID,), tl.float32)
    for b in tl.static_range(BANDS):
        mean += tl.load(SUMS + (n * BANDS + b) * HID + h)
    ws = tl.load(WS + h[:, None] * HID + h[None, :]).to(tl.float32)
    gate = tl.sigmoid(tl.sum(ws * mean[None, :], 1) / P + tl.load(BS + h).to(tl.float32))
    wp = (tl.load(WP + c[:, None] * HID + h[None, :]).to(tl.float32) * gate[None, :]).to(tl.float16)
    bias = tl.load(BP + c).to(tl.float32)[:, None]
    for i in range(tl.program_id(0), tl.cdiv(P, BLOCK), tl.num_programs(0)):
        p = i * BLOCK + tl.arange(0, BLOCK)[None, :]
        mid = tl.load(MID + (n * HID + h[:, None]) * P + p, mask=p < P, other=0.0, eviction_policy="evict_first")
        at = (n * C + c[:, None]) * P + p
        res = tl.load(X + at, mask=p < P, other=0.0)
        tl.store(OUT + at, (tl.dot(wp, mid) + bias).to(tl.float16) + res, mask=p < P)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self.hidden = hidden
        self._buffers_by_shape = {}

    def forward(self, x):
        x = x.contiguous()
        n, c, h, w = x.shape
        hid, band = self.hidden, 14
        bands = triton.cdiv(h, band)
        if x.shape not in self._buffers_by_shape:
            self._buffers_by_shape[x.shape] = (x.new_empty(n, hid, h, w), x.new_empty(n, bands, hid, dtype=torch.float32))
        mid, sums = self._buffers_by_shape[x.shape]
        _front[(hid // 64, bands, n)](x, self.expand.weight, self.expand.bias, self.depthwise.weight,
                                      self.depthwise.bias, mid, sums, h, w, c, hid, band,
                                      max(16, triton.next_power_of_2(w)), num_warps=4, num_stages=2)
        out = torch.empty_like(x)
        _back[(min(7, triton.cdiv(h * w, 64)), n)](x, mid, sums, self.squeeze.weight, self.squeeze.bias,
                                                   self.project.weight, self.project.bias, out, h * w, c, hid, bands,
                                                   64, num_warps=4, num_stages=3)
        return out
