# Transposed convolution (4x4, stride 2), channel layer norm, GELU and the skip gate.
#
# Output pixel (2y + py, 2x + px) is a 2x2 convolution of the input around (y, x):
#
#     input row y + py + a - 1 meets kernel row 3 - py - 2a, for a in {0, 1}
#
# and likewise for columns. Weights and bias are centred over the output channels when
# they are packed. The GEMM's result then has mean zero, and the norm needs only a sum
# of squares.

import collections

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

Variant = collections.namedtuple("Variant", "name tile_h tile_w warps stages per_sm")

# tile_h x tile_w input pixels for each step
VARIANTS = {
    "persistent": Variant("persistent", 4, 16, 4, 2, 3),
    "linear": Variant("linear", 1, 64, 4, 1, None),
    "tiny": Variant("tiny", 1, 16, 2, 1, None),
}


# ---- pointwise pieces ----


@triton.jit
def fast_tanh(v):
    return tl.inline_asm_elementwise(
        asm="tanh.approx.f32 $0, $1;",
        constraints="=f,f",
        args=[v],
        dtype=tl.float32,
        is_pure=True,
        pack=1,
    )


@triton.jit
def gelu_plus_gate(h, skip, gate_bias):
    half = 0.5 * h
    gelu = half + half * fast_tanh(h * (0.7978845608 + 0.0356774081 * h * h))
    gate = 0.5 + 0.5 * fast_tanh(half + 0.5 * gate_bias)
    return gelu + skip * gate


@triton.jit
def normalize(
    acc,
    vectors,
    eps,
    COUT: tl.constexpr,
):
    # acc is (pixels, channels). vectors holds bias, gamma, beta and the gate's bias.
    c = tl.arange(0, COUT)[None, :]
    centred = acc + tl.load(vectors + c)
    inv = tl.rsqrt(tl.sum(centred * centred, 1) * (1.0 / COUT) + eps)
    gamma = tl.load(vectors + COUT + c)
    beta = tl.load(vectors + 2 * COUT + c)
    return centred * inv[:, None] * gamma + beta


@triton.jit
def weave(
    even,
    odd,
    PIXELS: tl.constexpr,
    COUT: tl.constexpr,
):
    # Two (pixels, channels) phases become one (channels, 2 * pixels) piece of output.
    return tl.reshape(tl.permute(tl.join(even, odd), (1, 0, 2)), (COUT, 2 * PIXELS))


@triton.jit
def phase_weights(
    packed_w,
    py,
    px,
    a,
    b,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
):
    index = ((py * 2 + px) * 2 + a) * 2 + b
    rows = index * COUT + tl.arange(0, COUT)[None, :]
    return tl.load(packed_w + rows * CIN + tl.arange(0, CIN)[:, None])


# ---- persistent path ----


@triton.jit
def stage_input(
    x,
    staged,
    H: tl.constexpr,
    W: tl.constexpr,
    CIN: tl.constexpr,
    PIXELS: tl.constexpr,
):
    # NCHW float32 to NHWC float16, inside a border of zeros that is never written.
    n = tl.program_id(1)
    p = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    c = tl.arange(0, CIN)
    ok = p[:, None] < H * W
    v = tl.load(x + (n * CIN + c[None, :]) * (H * W) + p[:, None], mask=ok, other=0.0)
    spot = n * ((H + 2) * (W + 2)) + p + 2 * (p // W) + (W + 3)
    tl.store(staged + spot[:, None] * CIN + c[None, :], v.to(tl.float16), mask=ok)


@triton.jit
def staged_tile(
    staged,
    row,
    col,
    PIXELS: tl.constexpr,
    CIN: tl.constexpr,
):
    return tl.reshape(staged.load([row, col, 0]), (PIXELS, CIN))


@triton.jit
def upsample_persistent(
    staged,
    packed_w,
    vectors,
    skip,
    out,
    batch,
    eps,
    H: tl.constexpr,
    W: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    TILE_H: tl.constexpr,
    TILE_W: tl.constexpr,
    WORKERS: tl.constexpr,
):
    # A program keeps one row parity, so it needs only eight weight matrices.
    PIXELS: tl.constexpr = TILE_H * TILE_W
    ACROSS: tl.constexpr = W // TILE_W
    PER_IMAGE: tl.constexpr = (H // TILE_H) * ACROSS
    py = tl.program_id(0) % 2

    even00 = phase_weights(packed_w, py, 0, 0, 0, CIN, COUT)
    even01 = phase_weights(packed_w, py, 0, 0, 1, CIN, COUT)
    even10 = phase_weights(packed_w, py, 0, 1, 0, CIN, COUT)
    even11 = phase_weights(packed_w, py, 0, 1, 1, CIN, COUT)
    odd00 = phase_weights(packed_w, py, 1, 0, 0, CIN, COUT)
    odd01 = phase_weights(packed_w, py, 1, 0, 1, CIN, COUT)
    odd10 = phase_weights(packed_w, py, 1, 1, 0, CIN, COUT)
    odd11 = phase_weights(packed_w, py, 1, 1, 1, CIN, COUT)

    c = tl.arange(0, COUT)[:, None]
    j = tl.arange(0, 2 * PIXELS)[None, :]
    pattern = c * (4 * H * W) + (j // (2 * TILE_W)) * (4 * W) + j % (2 * TILE_W)
    gate_bias = tl.load(vectors + 3 * COUT + c)

    for tile in range(tl.program_id(0) // 2, batch * PER_IMAGE, WORKERS):
        n = tile // PER_IMAGE
        y0 = (tile % PER_IMAGE) // ACROSS * TILE_H
        x0 = (tile % ACROSS) * TILE_W
        at = n * (COUT * 4 * H * W) + (2 * y0 + py) * (2 * W) + 2 * x0 + pattern
        carried = tl.load(skip + at, eviction_policy="evict_first")

        row = n * (H + 2) + y0 + py
        up_left = staged_tile(staged, row, x0, PIXELS, CIN)
        up_mid = staged_tile(staged, row, x0 + 1, PIXELS, CIN)
        up_right = staged_tile(staged, row, x0 + 2, PIXELS, CIN)
        down_left = staged_tile(staged, row + 1, x0, PIXELS, CIN)
        down_mid = staged_tile(staged, row + 1, x0 + 1, PIXELS, CIN)
        down_right = staged_tile(staged, row + 1, x0 + 2, PIXELS, CIN)

        even = tl.dot(up_left, even00)
        even = tl.dot(up_mid, even01, even)
        even = tl.dot(down_left, even10, even)
        even = tl.dot(down_mid, even11, even)
        odd = tl.dot(up_mid, odd00)
        odd = tl.dot(up_right, odd01, odd)
        odd = tl.dot(down_mid, odd10, odd)
        odd = tl.dot(down_right, odd11, odd)

        h = weave(
            normalize(even, vectors, eps, COUT),
            normalize(odd, vectors, eps, COUT),
            PIXELS,
            COUT,
        )
        tl.store(out + at, gelu_plus_gate(h, carried, gate_bias))


# ---- general paths, straight from NCHW ----


@triton.jit
def neighbours(
    planes,
    row,
    col,
    height,
    width,
):
    inside = (row >= 0) & (row < height) & (col >= 0) & (col < width)
    values = tl.load(
        planes + (row * width + col)[:, None],
        mask=inside[:, None],
        other=0.0,
    )
    return values.to(tl.float16)


@triton.jit
def upsample_linear(
    x,
    packed_w,
    vectors,
    skip,
    out,
    eps,
    H: tl.constexpr,
    W: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    PIXELS: tl.constexpr,
):
    # A run of input pixels in raster order, one row parity, both column parities.
    py = tl.program_id(0) % 2
    first = (tl.program_id(0) // 2) * PIXELS
    n = tl.program_id(1)
    p = first + tl.arange(0, PIXELS)
    planes = x + (n * CIN + tl.arange(0, CIN))[None, :] * (H * W)

    c = tl.arange(0, COUT)[:, None]
    j = 2 * first + tl.arange(0, 2 * PIXELS)[None, :]
    ok = j < 2 * H * W
    at = (n * COUT + c) * (4 * H * W) + (j // (2 * W) * 2 + py) * (2 * W) + j % (2 * W)
    carried = tl.load(skip + at, mask=ok, other=0.0)

    even = tl.zeros((PIXELS, COUT), tl.float32)
    odd = tl.zeros((PIXELS, COUT), tl.float32)
    for a in tl.static_range(2):
        row = p // W + py + (a - 1)
        left = neighbours(planes, row, p % W - 1, H, W)
        mid = neighbours(planes, row, p % W, H, W)
        right = neighbours(planes, row, p % W + 1, H, W)
        even = tl.dot(left, phase_weights(packed_w, py, 0, a, 0, CIN, COUT), even)
        even = tl.dot(mid, phase_weights(packed_w, py, 0, a, 1, CIN, COUT), even)
        odd = tl.dot(mid, phase_weights(packed_w, py, 1, a, 0, CIN, COUT), odd)
        odd = tl.dot(right, phase_weights(packed_w, py, 1, a, 1, CIN, COUT), odd)

    h = weave(
        normalize(even, vectors, eps, COUT),
        normalize(odd, vectors, eps, COUT),
        PIXELS,
        COUT,
    )
    gate_bias = tl.load(vectors + 3 * COUT + c)
    tl.store(out + at, gelu_plus_gate(h, carried, gate_bias), mask=ok)


@triton.jit
def upsample_tiny(
    x,
    packed_w,
    vectors,
    skip,
    out,
    height,
    width,
    eps,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    PIXELS: tl.constexpr,
):
    # One phase for each program, and one GEMM with K = 4 * CIN. Stores are strided,
    # but a small image needs the extra programs more than it needs wide stores.
    phase = tl.program_id(1)
    n = tl.program_id(2)
    area = height * width
    p = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None]
    k = tl.arange(0, 4 * CIN)
    c = tl.arange(0, COUT)[None, :]

    row = p // width + phase // 2 + (k // (2 * CIN))[None, :] - 1
    col = p % width + phase % 2 + (k // CIN % 2)[None, :] - 1
    patches = tl.load(
        x + (n * CIN + (k % CIN)[None, :]) * area + row * width + col,
        mask=(row >= 0) & (row < height) & (col >= 0) & (col < width),
        other=0.0,
    )
    matrix = (phase * 4 + k // CIN)[:, None]
    w = tl.load(packed_w + (matrix * COUT + c) * CIN + (k % CIN)[:, None])
    h = normalize(tl.dot(patches.to(tl.float16), w), vectors, eps, COUT)

    spot = (2 * (p // width) + phase // 2) * (2 * width) + 2 * (p % width) + phase % 2
    at = (n * COUT + c) * (4 * area) + spot
    carried = tl.load(skip + at, mask=p < area, other=0.0)
    gate_bias = tl.load(vectors + 3 * COUT + c)
    tl.store(out + at, gelu_plus_gate(h, carried, gate_bias), mask=p < area)


# ---- packing and dispatch ----


def pack_phases(weight):
    """(in, out, 4, 4) to (py, px, a, b, out, in), centred over `out`."""
    centred = weight - weight.mean(1, keepdim=True)
    matrices = [
        centred[:, :, 3 - py - 2 * a, 3 - px - 2 * b].t()
        for py in range(2)
        for px in range(2)
        for a in range(2)
        for b in range(2)
    ]
    return torch.stack(matrices).half().contiguous()


def variant_for(batch, height, width):
    pixels = batch * height * width
    tiled = VARIANTS["persistent"]
    if pixels <= 2048:
        return VARIANTS["tiny"]
    if pixels >= 32768 and height % tiled.tile_h == 0 and width % tiled.tile_w == 0:
        return tiled
    return VARIANTS["linear"]


class Launcher:
    """Everything that depends only on the input's shape."""

    def __init__(self, x, packed_w, vectors, eps, variant=None):
        self.batch, self.cin, self.height, self.width = x.shape
        self.cout = vectors.shape[1]
        self.packed_w = packed_w
        self.vectors = vectors
        self.eps = eps
        self.variant = variant or variant_for(self.batch, self.height, self.width)
        self.go = getattr(self, self.variant.name)
        if self.variant.name == "persistent":
            self.make_staging(x)

    def make_staging(self, x):
        v = self.variant
        self.staged = x.new_zeros(
            self.batch * (self.height + 2),
            self.width + 2,
            self.cin,
            dtype=torch.float16,
        )
        self.staged_desc = TensorDescriptor.from_tensor(
            self.staged, [v.tile_h, v.tile_w, self.cin]
        )
        sms = torch.cuda.get_device_properties(x.device).multi_processor_count
        tiles = self.batch * (self.height // v.tile_h) * (self.width // v.tile_w)
        # The fewest workers that still finish in the fewest rounds.
        rounds = triton.cdiv(tiles, sms * v.per_sm // 2)
        self.workers = triton.cdiv(tiles, rounds)

    def persistent(self, x, skip, out):
        v = self.variant
        stage_input[(triton.cdiv(self.height * self.width, 128), self.batch)](
            x,
            self.staged,
            H=self.height,
            W=self.width,
            CIN=self.cin,
            PIXELS=128,
            num_warps=4,
        )
        upsample_persistent[(2 * self.workers,)](
            self.staged_desc,
            self.packed_w,
            self.vectors,
            skip,
            out,
            self.batch,
            self.eps,
            H=self.height,
            W=self.width,
            CIN=self.cin,
            COUT=self.cout,
            TILE_H=v.tile_h,
            TILE_W=v.tile_w,
            WORKERS=self.workers,
            num_warps=v.warps,
            num_stages=v.stages,
        )

    def linear(self, x, skip, out):
        v = self.variant
        runs = triton.cdiv(self.height * self.width, v.tile_w)
        upsample_linear[(2 * runs, self.batch)](
            x,
            self.packed_w,
            self.vectors,
            skip,
            out,
            self.eps,
            H=self.height,
            W=self.width,
            CIN=self.cin,
            COUT=self.cout,
            PIXELS=v.tile_w,
            num_warps=v.warps,
            num_stages=v.stages,
        )

    def tiny(self, x, skip, out):
        v = self.variant
        runs = triton.cdiv(self.height * self.width, v.tile_w)
        upsample_tiny[(runs, 4, self.batch)](
            x,
            self.packed_w,
            self.vectors,
            skip,
            out,
            self.height,
            self.width,
            self.eps,
            CIN=self.cin,
            COUT=self.cout,
            PIXELS=v.tile_w,
            num_warps=v.warps,
            num_stages=v.stages,
        )

    def __call__(self, x, skip):
        out = torch.empty_like(skip)
        self.go(x, skip, out)
        return out


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        for count in (in_channels, out_channels):
            if count < 16 or count & (count - 1):
                raise ValueError("Channel counts must be powers of two, at least 16.")
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self._constants = None
        self._launchers = {}

    @torch.no_grad()
    def constants(self):
        if self._constants is None:
            vectors = torch.stack(
                [
                    self.up.bias - self.up.bias.mean(),
                    self.norm.weight,
                    self.norm.bias,
                    self.gate_bias.flatten(),
                ]
            )
            self._constants = (pack_phases(self.up.weight), vectors, self.norm.eps)
        return self._constants

    def forward(self, x, skip):
        launcher = self._launchers.get(x.shape)
        if launcher is None:
            launcher = self._launchers[x.shape] = Launcher(x, *self.constants())
        return launcher(x.contiguous(), skip.contiguous())


def eager(module, x, skip):
    h = module.norm(module.up(x).movedim(1, -1)).movedim(-1, 1)
    return nn.functional.gelu(h) + skip * (h + module.gate_bias).sigmoid()


def main():
    module = ModelNew(32, 32).cuda()
    module.norm.weight.uniform_(0.5, 1.5)
    module.norm.bias.uniform_(-0.5, 0.5)
    trials = {
        (1, 2, 3): ("tiny", "linear"),
        (2, 7, 10): ("tiny", "linear"),
        (3, 8, 32): ("tiny", "linear", "persistent"),
        (32, 48, 48): ("linear", "persistent"),
    }
    for (batch, height, width), names in trials.items():
        x = torch.randn(batch, 32, height, width, device="cuda")
        skip = torch.randn(batch, 32, 2 * height, 2 * width, device="cuda")
        expected = eager(module, x, skip)
        for name in names:
            launcher = Launcher(x, *module.constants(), VARIANTS[name])
            close = torch.allclose(launcher(x, skip), expected, atol=1e-2, rtol=1e-2)
            micros = triton.testing.do_bench(lambda: launcher(x, skip)) * 1e3
            print(f"{tuple(x.shape)} {name:10s} close={close} {micros:.1f} us")


if __name__ == "__main__":
    with torch.no_grad():
        main()
