import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _interleave(src, dst, moments, area, CIN: tl.constexpr, COUT: tl.constexpr):
    img = tl.program_id(1)
    if tl.program_id(0) == 0:
        tl.store(moments + img * 2 * COUT + tl.arange(0, 2 * COUT), 0.0)
    px = tl.program_id(0) * 128 + tl.arange(0, 128)[None, :]
    ch = tl.arange(0, CIN)[:, None]
    v = tl.load(src + (img * CIN + ch) * area + px, mask=px < area)
    tl.store(dst + (img * area + px) * CIN + ch, v.to(tl.float16), mask=px < area)


@triton.jit
def _conv(
    src,
    filt,
    bias,
    packed,
    moments,
    IH: tl.constexpr,
    IW: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
):
    # A pooling window reads a 4x4 patch. Each patch row is one run of 4 * CIN halves,
    # and the four outputs of the window lie side by side along N.
    QW: tl.constexpr = IW // 2 - 1
    Q: tl.constexpr = (IH // 2 - 1) * QW
    img = tl.program_id(1)
    cell = tl.program_id(0) * 128 + tl.arange(0, 128)
    safe = tl.minimum(cell, Q - 1)
    k = tl.arange(0, 4 * CIN)
    n = tl.arange(0, 2 * COUT)
    corner = (img * IH + 2 * (safe // QW)) * IW + 2 * (safe % QW)
    pa = src + corner[:, None] * CIN + k[None, :]
    pw = filt + n[None, :] * (4 * CIN) + k[:, None]
    upper = tl.zeros((128, 2 * COUT), tl.float16)
    lower = tl.zeros((128, 2 * COUT), tl.float16)
    line = tl.load(pa)
    for dy in tl.static_range(3):
        w = tl.load(pw + dy * 8 * CIN * COUT)
        upper = tl.dot(line, w, upper, out_dtype=tl.float16)
        line = tl.load(pa + (dy + 1) * IW * CIN)
        lower = tl.dot(line, w, lower, out_dtype=tl.float16)
    ch = tl.arange(0, COUT)
    b = tl.load(bias + ch).to(tl.float16)[None, :]
    v0, v1 = tl.split(tl.reshape(upper, (128, COUT, 2)))
    v2, v3 = tl.split(tl.reshape(lower, (128, COUT, 2)))
    v0, v1, v2, v3 = v0 + b, v1 + b, v2 + b, v3 + b
    big = tl.maximum(tl.maximum(v0, v1), tl.maximum(v2, v3)).to(tl.float16)
    small = tl.minimum(tl.minimum(v0, v1), tl.minimum(v2, v3)).to(tl.float16)
    word = big.to(tl.uint16, bitcast=True).to(tl.uint32) << 16
    word |= small.to(tl.uint16, bitcast=True).to(tl.uint32)
    real = cell[:, None] < Q
    tl.store(
        packed + (img * COUT + ch[None, :]) * Q + cell[:, None],
        word.to(tl.float32, bitcast=True),
        mask=real,
    )
    first = tl.where(real, (v0 + v1 + v2 + v3).to(tl.float32), 0.0)
    second = tl.where(real, (v0 * v0 + v1 * v1 + v2 * v2 + v3 * v3).to(tl.float32), 0.0)
    slot = moments + img * 2 * COUT + ch
    tl.atomic_add(slot, tl.sum(first, 0), sem="relaxed")
    tl.atomic_add(slot + COUT, tl.sum(second, 0), sem="relaxed")


@triton.jit
def _mish(z):
    # exp by a quadratic on the fraction, with the integer part added to the exponent
    t = tl.minimum(tl.maximum(z * 1.442695, -40.0), 20.0)
    r = t + 12582912.0
    f = t - (r - 12582912.0)
    p = 1.00044 + f * (0.70345 + f * 0.23843)
    bits = p.to(tl.int32, bitcast=True) + (r.to(tl.int32, bitcast=True) << 23)
    e = bits.to(tl.float32, bitcast=True)
    return z - 2.0 * z / (e * (e + 2.0) + 2.0)


@triton.jit
def _activate(
    buf, moments, gamma, beta, scale, eps, Q, COUT: tl.constexpr, PER: tl.constexpr
):
    ch = tl.program_id(1)
    img = tl.program_id(2)
    group = moments + img * 2 * COUT + ch // PER * PER + tl.arange(0, PER)
    mu = tl.sum(tl.load(group)) / (4 * PER * Q)
    var = tl.sum(tl.load(group + COUT)) / (4 * PER * Q) - mu * mu
    a = tl.load(gamma + ch) * tl.rsqrt(tl.maximum(var, 0.0) + eps)
    b = tl.load(beta + ch) - a * mu
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    ptr = buf + (img * COUT + ch) * Q + i
    word = tl.load(ptr, mask=i < Q, other=0.0).to(tl.uint32, bitcast=True)
    big = (word >> 16).to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)
    small = word.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)
    s = tl.load(scale + ch)
    tl.store(ptr, tl.maximum(s * _mish(a * big + b), s * _mish(a * small + b)), i < Q)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)
        self._filt = None

    def forward(self, x):
        batch, cin, ih, iw = x.shape
        cout = self.norm.num_channels
        if self._filt is None:
            taps = self.conv.weight.detach().permute(2, 0, 3, 1).half()
            self._filt = taps.new_zeros(3, cout, 2, 4, cin)
            self._filt[:, :, 0, :3] = taps
            self._filt[:, :, 1, 1:] = taps
        out = x.new_empty(batch, cout, ih // 2 - 1, iw // 2 - 1)
        cells = out.shape[2] * out.shape[3]
        half = self._filt.new_empty(x.numel())
        moments = x.new_empty(batch, 2, cout)
        _interleave[(triton.cdiv(ih * iw, 128), batch)](
            x.contiguous(), half, moments, ih * iw, cin, cout
        )
        _conv[(triton.cdiv(cells, 128), batch)](
            half, self._filt, self.conv.bias, out, moments, ih, iw, cin, cout, num_warps=8
        )
        _activate[(triton.cdiv(cells, 1024), cout, batch)](
            out,
            moments,
            self.norm.weight,
            self.norm.bias,
            self.scale,
            self.norm.eps,
            cells,
            cout,
            cout // self.norm.num_groups,
        )
        return out
