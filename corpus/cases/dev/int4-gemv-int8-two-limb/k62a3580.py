"""4-bit GEMV on int8 tensor cores.

Nibbles go to the tensor cores as bytes with one mask. Activations become two int8
limbs, which fill columns that the instruction would pad anyway.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def split_activations(X, Even, Odd, Step, Offset, T, K: tl.constexpr):
    # column 2t holds the high limb of token t and column 2t + 1 its low limb
    g = tl.program_id(0)
    slab = tl.program_id(1)
    col = tl.arange(0, 16)
    tok = slab * 8 + col // 2
    k = tl.arange(0, 128)
    x = tl.load(
        X + tok[:, None] * K + g * 128 + k[None, :], mask=tok[:, None] < T, other=0.0
    ).to(tl.float32)
    step = tl.maximum(tl.max(tl.abs(x), 1), 1e-12) / 127.0
    u = x / step[:, None]
    high = tl.floor(u + 0.5)
    low = tl.floor((u - high) * 128.0 + 0.5)
    is_low = col % 2 == 1
    q = tl.where(is_low[:, None], low, high).to(tl.int32)
    even, odd = tl.split(tl.reshape(q.to(tl.int8), (16, 64, 2)))
    cell = (slab * (K // 128) + g) * 16 + col
    at = cell[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(Even + at, even)
    tl.store(Odd + at, odd)
    tl.store(Step + cell, tl.where(is_low, step / 128.0, step))
    tl.store(Offset + cell, 8 * tl.sum(q, 1))


@triton.jit
def nibbles(raw):
    return tl.inline_asm_elementwise(
        """{
        .reg .b32 a, b;
        and.b32 a, $2, 0x0f0f0f0f;
        shr.u32 b, $2, 4;
        and.b32 $1, b, 0x0f0f0f0f;
        mov.b32 $0, a;
        }""",
        "=r,=r,r",
        [raw],
        dtype=(tl.int8, tl.int8),
        is_pure=True,
        pack=4,
    )


@triton.jit
def gemv(Wb, S, Even, Odd, Step, Offset, Y, T, N, K: tl.constexpr, BN: tl.constexpr):
    GROUPS: tl.constexpr = K // 128
    slab = tl.program_id(1)
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    row = tl.minimum(n, N - 1)
    b = tl.arange(0, 64)
    col = tl.arange(0, 16)
    acc = tl.zeros((BN, 16), tl.float32)
    for g in tl.range(GROUPS, num_stages=8):
        lo, hi = nibbles(tl.load(Wb + row[:, None] * (K // 2) + g * 64 + b[None, :]))
        cell = (slab * GROUPS + g) * 16 + col
        at = cell[None, :] * 64 + b[:, None]
        d = tl.dot(lo, tl.load(Even + at), out_dtype=tl.int32)
        d = tl.dot(hi, tl.load(Odd + at), d, out_dtype=tl.int32)
        d -= tl.load(Offset + cell)[None, :]
        s = tl.load(S + row * GROUPS + g).to(tl.float32)
        acc += d.to(tl.float32) * (s[:, None] * tl.load(Step + cell)[None, :])
    y = tl.sum(tl.reshape(acc, (BN, 8, 2)), 2)
    tok = slab * 8 + tl.arange(0, 8)
    tl.store(
        Y + tok[None, :] * N + n[:, None],
        y.to(tl.float16),
        mask=(tok[None, :] < T) & (n[:, None] < N),
    )


def run(x, packed, scales):
    tokens, k = x.shape
    n = packed.shape[0]
    groups, slabs = k // 128, triton.cdiv(tokens, 8)
    cells = slabs * groups * 16
    even = x.new_empty(cells * 64, dtype=torch.int8)
    odd = torch.empty_like(even)
    step = x.new_empty(cells, dtype=torch.float32)
    offset = packed.new_empty(cells)
    y = x.new_empty(tokens, n)
    split_activations[(groups, slabs)](x.contiguous(), even, odd, step, offset, tokens, k)
    gemv[(triton.cdiv(n, 32), slabs)](
        packed.contiguous().view(torch.int8),
        scales.contiguous(),
        even,
        odd,
        step,
        offset,
        y,
        tokens,
        n,
        k,
        32,
        num_warps=2,
    )
    return y
