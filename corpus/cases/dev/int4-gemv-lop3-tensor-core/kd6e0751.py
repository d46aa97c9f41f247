# W4A16 matrix-vector products.
#
# The weights are the M side of the MMA and the tokens are the N side. A byte holds an
# even weight and an odd weight. Activations are split into an even plane and an odd
# plane, so the nibbles never need to be put back in order. A group's scale is applied
# to its float32 partial product.

from dataclasses import dataclass
from enum import Enum

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

GROUP = 128


class Path(Enum):
    SCALAR = "scalar"  # CUDA cores, for tiny problems
    MMA = "mma"  # tensor cores, pointer loads, any n
    TMA = "tma"  # tensor cores, two groups in each bulk copy
    WIDE = "wide"  # many tokens: scale the weights, keep one accumulator


@dataclass(frozen=True)
class Tuning:
    rows: int
    tokens: int
    warps: int
    stages: int
    ctas_per_sm: int = 1


TUNING = {
    Path.SCALAR: Tuning(rows=4, tokens=1, warps=4, stages=1),
    Path.MMA: Tuning(rows=64, tokens=16, warps=4, stages=5, ctas_per_sm=4),
    Path.TMA: Tuning(rows=64, tokens=16, warps=4, stages=4, ctas_per_sm=4),
    Path.WIDE: Tuning(rows=64, tokens=64, warps=4, stages=3),
}


@triton.jit
def unpack_nibbles(raw):
    # 0x6400 | v is the half 1024 + v. The high nibble lands as 1024 + 16 v.
    return tl.inline_asm_elementwise(
        """
        {
        .reg .b32 a, b, t, offset, sixteenth, shifted;
        mov.b32 offset, 0x64086408;
        mov.b32 sixteenth, 0x2c002c00;
        mov.b32 shifted, 0xd480d480;
        prmt.b32 a, $4, 0, 0x4140;
        prmt.b32 b, $4, 0, 0x4342;
        lop3.b32 t, a, 0x000f000f, 0x64006400, 0xea;
        sub.f16x2 $0, t, offset;
        lop3.b32 t, b, 0x000f000f, 0x64006400, 0xea;
        sub.f16x2 $1, t, offset;
        lop3.b32 t, a, 0x00f000f0, 0x64006400, 0xea;
        fma.rn.f16x2 $2, t, sixteenth, shifted;
        lop3.b32 t, b, 0x00f000f0, 0x64006400, 0xea;
        fma.rn.f16x2 $3, t, sixteenth, shifted;
        }
        """,
        "=r,=r,=r,=r,r",
        [raw],
        dtype=(tl.float16, tl.float16),
        is_pure=True,
        pack=4,
    )


@triton.jit
def k_planes(
    x,
    planes,
    tokens,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
):
    # Each group of 128 becomes 64 even values, then 64 odd ones. Spare rows get zeros.
    token = tl.program_id(1)
    dst = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    src = dst // 128 * 128 + dst % 64 * 2 + dst % 128 // 64
    value = tl.load(x + token * K + src, mask=(dst < K) & (token < tokens), other=0.0)
    tl.store(planes + token * K + dst, value, mask=dst < K)


@triton.jit
def finish_tile(
    acc,
    out,
    partials,
    arrivals,
    tokens,
    n,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    SPLIT: tl.constexpr,
):
    tile = tl.program_id(0)
    r = tl.arange(0, ROWS)[:, None]
    t = tl.arange(0, TOKENS)[None, :]
    row = tile * ROWS + r
    wanted = (row < n) & (t < tokens)
    if SPLIT == 1:
        tl.store(out + t * n + row, acc.to(tl.float16), mask=wanted)
    else:
        mailbox = partials + tile * (SPLIT * TOKENS * ROWS) + t * ROWS + r
        tl.store(mailbox + tl.program_id(1) * (TOKENS * ROWS), acc, mask=wanted)
        tl.debug_barrier()
        if tl.atomic_add(arrivals + tile, 1, sem="acq_rel") == SPLIT - 1:
            total = tl.zeros((ROWS, TOKENS), tl.float32)
            for part in tl.static_range(SPLIT):
                total += tl.load(
                    mailbox + part * (TOKENS * ROWS),
                    mask=wanted,
                    other=0.0,
                    cache_modifier=".cg",
                )
            tl.store(out + t * n + row, total.to(tl.float16), mask=wanted)
            tl.store(arrivals + tile, 0)


@triton.jit
def k_scalar(
    x,
    words,
    scales,
    out,
    n,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
):
    token = tl.program_id(1)
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    acc = tl.zeros((ROWS, WORDS), tl.float32)
    for w0 in range(0, K // 8, WORDS):
        w = w0 + tl.arange(0, WORDS)
        in_row = w < K // 8
        mask = (row < n)[:, None] & in_row[None, :]
        bits = tl.load(words + row[:, None] * (K // 8) + w[None, :], mask=mask, other=0)
        scale = tl.load(
            scales + row[:, None] * (K // 128) + (w // 16)[None, :],
            mask=mask,
            other=0.0,
        )
        inner = tl.zeros((ROWS, WORDS), tl.float32)
        for j in tl.static_range(8):
            # 2^23 + nibble, made without a conversion instruction
            magic = ((bits >> (4 * j)) & 15) | 0x4B000000
            weight = magic.to(tl.float32, bitcast=True) - 8388616.0
            value = tl.load(x + token * K + w * 8 + j, mask=in_row, other=0.0)
            inner += weight * value.to(tl.float32)[None, :]
        acc += inner * scale.to(tl.float32)
    tl.store(out + token * n + row, tl.sum(acc, 1).to(tl.float16), mask=row < n)


@triton.jit
def k_mma(
    planes,
    raw,
    scales,
    out,
    partials,
    arrivals,
    tokens,
    n,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    SPLIT: tl.constexpr,
):
    GROUPS: tl.constexpr = K // 128
    MINE: tl.constexpr = GROUPS // SPLIT
    g0 = tl.program_id(1) * MINE
    row = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), n - 1)
    byte = tl.arange(0, 64)
    w_at = raw + row[:, None] * (K // 2) + g0 * 64 + byte[None, :]
    x_at = planes + tl.arange(0, TOKENS)[None, :] * K + g0 * 128 + byte[:, None]
    s_at = scales + row * GROUPS + g0

    acc = tl.zeros((ROWS, TOKENS), tl.float32)
    for g in range(MINE):
        even, odd = unpack_nibbles(tl.load(w_at + g * 64))
        product = tl.dot(even, tl.load(x_at + g * 128))
        product = tl.dot(odd, tl.load(x_at + g * 128 + 64), product)
        acc += product * tl.load(s_at + g).to(tl.float32)[:, None]
    finish_tile(acc, out, partials, arrivals, tokens, n, ROWS, TOKENS, SPLIT)


@triton.jit
def group_product(plane_desc, raw_desc, row, group):
    even, odd = unpack_nibbles(raw_desc.load([row, group * 64]))
    product = tl.dot(even, plane_desc.load([0, group * 128]).T)
    return tl.dot(odd, plane_desc.load([0, group * 128 + 64]).T, product)


@triton.jit
def k_tma(
    plane_desc,
    raw_desc,
    scale_pairs,
    out,
    partials,
    arrivals,
    tokens,
    n,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    SPLIT: tl.constexpr,
):
    # A step covers two groups. Their scales come as one 32-bit word.
    PAIRS: tl.constexpr = K // 256
    MINE: tl.constexpr = PAIRS // SPLIT
    row0 = tl.program_id(0) * ROWS
    p0 = tl.program_id(1) * MINE
    s_at = scale_pairs + (row0 + tl.arange(0, ROWS)) * PAIRS + p0

    acc = tl.zeros((ROWS, TOKENS), tl.float32)
    upcoming = tl.load(s_at)
    for step in range(MINE):
        both = upcoming
        upcoming = tl.load(s_at + tl.minimum(step + 1, MINE - 1))
        first = group_product(plane_desc, raw_desc, row0, 2 * (p0 + step))
        second = group_product(plane_desc, raw_desc, row0, 2 * (p0 + step) + 1)
        s0 = both.to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)
        s1 = (both >> 16).to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)
        acc += first * s0[:, None] + second * s1[:, None]
    finish_tile(acc, out, partials, arrivals, tokens, n, ROWS, TOKENS, SPLIT)


@triton.jit
def k_wide(
    planes,
    raw,
    scales,
    out,
    tokens,
    n,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
):
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    token = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)
    safe = tl.minimum(row, n - 1)
    byte = tl.arange(0, 64)
    w_at = raw + safe[:, None] * (K // 2) + byte[None, :]
    x_at = planes + token[None, :] * K + byte[:, None]
    acc = tl.zeros((ROWS, TOKENS), tl.float32)
    for g in range(K // 128):
        even, odd = unpack_nibbles(tl.load(w_at + g * 64))
        scale = tl.load(scales + safe * (K // 128) + g)[:, None]
        acc = tl.dot(even * scale, tl.load(x_at + g * 128), acc)
        acc = tl.dot(odd * scale, tl.load(x_at + g * 128 + 64), acc)
    tl.store(
        out + token[None, :] * n + row[:, None],
        acc.to(tl.float16),
        mask=(row[:, None] < n) & (token[None, :] < tokens),
    )


def choose(tokens, n, k, major):
    if tokens * n * k <= 1 << 21:
        return Path.SCALAR
    if tokens > TUNING[Path.MMA].tokens:
        return Path.WIDE
    if major >= 9 and n % TUNING[Path.TMA].rows == 0 and k % 1024 == 0:
        return Path.TMA
    return Path.MMA


def split_factor(tiles, steps, slots):
    """Doubles the split while the grid fits in one wave and the loops stay useful."""
    split = 1
    while (
        split < 8
        and tiles * split * 2 <= slots
        and steps % (split * 2) == 0
        and steps // (split * 2) >= 4
    ):
        split *= 2
    return split


class Problem:
    def __init__(self, tokens, n, k, device, path=None):
        gpu = torch.cuda.get_device_properties(device)
        self.tokens, self.n, self.k = tokens, n, k
        self.path = path or choose(tokens, n, k, gpu.major)
        self.tune = tune = TUNING[self.path]
        self.tiles = triton.cdiv(n, tune.rows)
        self.launch = getattr(self, self.path.value)
        if self.path is Path.SCALAR:
            return

        padded = triton.cdiv(tokens, tune.tokens) * tune.tokens
        self.planes = torch.zeros(padded, k, dtype=torch.float16, device=device)
        if self.path is Path.WIDE:
            return

        steps = k // (2 * GROUP if self.path is Path.TMA else GROUP)
        slots = tune.ctas_per_sm * gpu.multi_processor_count
        self.split = split_factor(self.tiles, steps, slots)
        self.partials = torch.empty(
            self.tiles * self.split * tune.tokens * tune.rows,
            dtype=torch.float32,
            device=device,
        )
        self.arrivals = torch.zeros(self.tiles, dtype=torch.int32, device=device)
        if self.path is Path.TMA:
            self.plane_desc = TensorDescriptor.from_tensor(
                self.planes, [tune.tokens, 64]
            )

    def deinterleave(self, x):
        k_planes[(triton.cdiv(self.k, 512), self.tokens)](
            x,
            self.planes,
            self.tokens,
            K=self.k,
            BLOCK=512,
            num_warps=4,
        )

    def scalar(self, x, packed, scales, out):
        k_scalar[(self.tiles, self.tokens)](
            x,
            packed,
            scales,
            out,
            self.n,
            K=self.k,
            ROWS=self.tune.rows,
            WORDS=min(256, triton.next_power_of_2(self.k // 8)),
            num_warps=self.tune.warps,
            num_stages=self.tune.stages,
        )

    def mma(self, x, packed, scales, out):
        self.deinterleave(x)
        k_mma[(self.tiles, self.split)](
            self.planes,
            packed.view(torch.uint8),
            scales,
            out,
            self.partials,
            self.arrivals,
            self.tokens,
            self.n,
            K=self.k,
            ROWS=self.tune.rows,
            TOKENS=self.tune.tokens,
            SPLIT=self.split,
            num_warps=self.tune.warps,
            num_stages=self.tune.stages,
        )

    def tma(self, x, packed, scales, out):
        self.deinterleave(x)
        raw = packed.view(torch.uint8)
        k_tma[(self.tiles, self.split)](
            self.plane_desc,
            TensorDescriptor.from_tensor(raw, [self.tune.rows, 64]),
            scales.view(torch.int32),
            out,
            self.partials,
            self.arrivals,
            self.tokens,
            self.n,
            K=self.k,
            ROWS=self.tune.rows,
            TOKENS=self.tune.tokens,
            SPLIT=self.split,
            num_warps=self.tune.warps,
            num_stages=self.tune.stages,
        )

    def wide(self, x, packed, scales, out):
        self.deinterleave(x)
        k_wide[(triton.cdiv(self.tokens, self.tune.tokens), self.tiles)](
            self.planes,
            packed.view(torch.uint8),
            scales,
            out,
            self.tokens,
            self.n,
            K=self.k,
            ROWS=self.tune.rows,
            TOKENS=self.tune.tokens,
            num_warps=self.tune.warps,
            num_stages=self.tune.stages,
        )

    def __call__(self, x, packed, scales):
        out = x.new_empty(self.tokens, self.n)
        self.launch(x, packed, scales, out)
        return out


PROBLEMS = {}


def custom_kernel(data):
    x, packed, scales = data
    signature = (x.shape[0], packed.shape[0], x.shape[1], x.device)
    problem = PROBLEMS.get(signature)
    if problem is None:
        problem = PROBLEMS[signature] = Problem(*signature)
    return problem(x.contiguous(), packed.contiguous(), scales.contiguous())


def _make_case(tokens, n, k):
    levels = torch.randint(0, 16, (n, k), device="cuda", dtype=torch.uint8)
    packed = (levels[:, 0::2] | (levels[:, 1::2] << 4)).contiguous().view(torch.int32)
    scales = (torch.rand(n, k // GROUP, device="cuda") * 2e-3 + 1e-3).half()
    x = torch.randn(tokens, k, device="cuda", dtype=torch.float16)
    dense = (levels.half() - 8) * scales.repeat_interleave(GROUP, 1)
    return (x, packed, scales), x @ dense.T


def _self_test():
    cases = [
        ((1, 200, 512), [Path.SCALAR, Path.MMA, Path.WIDE]),
        ((7, 1000, 2048), [Path.SCALAR, Path.MMA]),
        ((4, 8192, 8192), [Path.MMA, Path.TMA]),
        ((70, 4096, 1024), [Path.WIDE]),
    ]
    for shape, paths in cases:
        inputs, expected = _make_case(*shape)
        for path in paths:
            problem = Problem(*shape, inputs[0].device, path)
            error = (problem(*inputs) - expected).abs().max().item()
            ms = triton.testing.do_bench(lambda: problem(*inputs))
            rate = inputs[1].numel() * 4 / ms / 1e6
            print(f"{shape} {path.value:6s} error {error:.1e} {rate:7.0f} GB/s")
            assert error < 1e-2


if __name__ == "__main__":
    _self_test()
