"""The whole upsampling block in one kernel.

With kernel 4, stride 2 and padding 1, output (2i + a, 2j + b) is a 2x2
convolution of the input. A program takes 64 input positions and one row phase a.
It computes both column phases and interleaves them, so its stores are contiguous.

The norm's mean is linear in the weights. It is subtracted when they are packed,
and the kernel only needs the variance.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def standardize(v, eps, CO: tl.constexpr):
    return v * tl.rsqrt(tl.sum(v * v, 1) * (1.0 / CO) + eps)[:, None]


@triton.jit
def upsample_block(
    low,
    skip,
    filters,
    vectors,
    high,
    eps,
    H: tl.constexpr,
    W: tl.constexpr,
    CI: tl.constexpr,
    CO: tl.constexpr,
    SPOTS: tl.constexpr,
):
    a = tl.program_id(0)
    first = tl.program_id(1) * SPOTS
    n = tl.program_id(2)
    spot = (first + tl.arange(0, SPOTS))[:, None]
    i = spot // W
    j = spot % W
    ci = tl.arange(0, CI)
    co = tl.arange(0, CO)

    even = tl.zeros([SPOTS, CO], tl.float32) + tl.load(vectors + co)[None, :]
    odd = even
    for t in tl.static_range(2):
        # Input row i + a - t meets filter row 1 - a + 2t.
        row_ok = (spot < H * W) & (i + a - t >= 0) & (i + a - t < H)
        here = low + (n * CI + ci[None, :]) * (H * W) + spot + (a - t) * W
        west = tl.load(here - 1, mask=row_ok & (j > 0), other=0.0).to(tl.float16)
        mid = tl.load(here, mask=row_ok, other=0.0).to(tl.float16)
        east = tl.load(here + 1, mask=row_ok & (j < W - 1), other=0.0).to(tl.float16)

        f = filters + (1 - a + 2 * t) * 4 * CI * CO + ci[:, None] * CO + co[None, :]
        odd = tl.dot(east, tl.load(f), odd)
        even = tl.dot(mid, tl.load(f + CI * CO), even)
        odd = tl.dot(mid, tl.load(f + 2 * CI * CO), odd)
        even = tl.dot(west, tl.load(f + 3 * CI * CO), even)

    both = tl.join(standardize(even, eps, CO), standardize(odd, eps, CO))
    h = tl.reshape(tl.permute(both, (1, 0, 2)), [CO, 2 * SPOTS])
    h = h * tl.load(vectors + CO + co)[:, None] + tl.load(vectors + 2 * CO + co)[:, None]

    fine = (2 * first + tl.arange(0, 2 * SPOTS))[None, :]
    place = (n * CO + co[:, None]) * (4 * H * W) + (2 * (fine // (2 * W)) + a) * (2 * W) + fine % (2 * W)
    exists = fine < 2 * H * W
    s = tl.load(skip + place, mask=exists, other=0.0, eviction_policy="evict_first")

    # The tanh form of GELU, written as a sigmoid.
    gelu = h * tl.sigmoid(h * (1.5957691216 + 0.0713548163 * h * h))
    gate = tl.sigmoid(h + tl.load(vectors + 3 * CO + co)[:, None])
    tl.store(high + place, gelu + s * gate, mask=exists)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.filters = None
        self.vectors = None

    @torch.no_grad()
    def repack(self):
        w = self.up.weight.permute(2, 3, 0, 1)  # (ky, kx, in, out)
        self.filters = (w - w.mean(-1, keepdim=True)).half().contiguous()
        self.vectors = torch.stack(
            [self.up.bias - self.up.bias.mean(), self.norm.weight, self.norm.bias, self.gate_bias.flatten()]
        )

    def forward(self, x, skip):
        if self.filters is None:
            self.repack()
        n, ci, h, w = x.shape
        co = self.up.out_channels
        assert skip.shape == (n, co, 2 * h, 2 * w), "skip must be twice the size of x"

        high = skip.new_empty(skip.shape)
        upsample_block[(2, triton.cdiv(h * w, 64), n)](
            x.contiguous(),
            skip.contiguous(),
            self.filters,
            self.vectors,
            high,
            self.norm.eps,
            H=h,
            W=w,
            CI=ci,
            CO=co,
            SPOTS=64,
            num_warps=4,
        )
        return high
