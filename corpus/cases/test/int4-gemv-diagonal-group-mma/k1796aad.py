"""One-launch int4 GEMV that spends the MMA's spare columns on scale groups.

Four tokens fill a quarter of a 16-wide MMA. Here the 16 columns are 4 groups x 4
tokens, and x is laid out block-diagonally. One chain of dots over 512 weights
then gives each group's sum in its own column, and the scales apply to the small
result. The weights are read as 16-bit units and unpacked with one lop3 and one
subtraction per pair.
"""
import torch
import triton
import triton.language as tl


@triton.jit
def unpack4(units):
    return tl.inline_asm_elementwise(
        """{
        .reg .b32 lo, hi, c0, c1, c2;
        mov.b32 lo, $4;
        shr.u32 hi, lo, 8;
        mov.b32 c0, 0x64086408;
        mov.b32 c1, 0x2c002c00;
        mov.b32 c2, 0xd480d480;
        lop3.b32 $0, lo, 0x000f000f, 0x64006400, 0xea;
        lop3.b32 $1, lo, 0x00f000f0, 0x64006400, 0xea;
        lop3.b32 $2, hi, 0x000f000f, 0x64006400, 0xea;
        lop3.b32 $3, hi, 0x00f000f0, 0x64006400, 0xea;
        sub.f16x2 $0, $0, c0;
        fma.rn.f16x2 $1, $1, c1, c2;
        sub.f16x2 $2, $2, c0;
        fma.rn.f16x2 $3, $3, c1, c2;
        }""",
        "=r,=r,=r,=r,r", [units], dtype=(tl.float16, tl.float16, tl.float16, tl.float16), is_pure=True, pack=2)


@triton.jit
def diagonal_gemv(x_ptr, q_ptr, s_ptr, y_ptr, tokens, n_out, K: tl.constexpr, ROWS: tl.constexpr):
    out_row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    r = (out_row % n_out)[:, None]
    col = tl.arange(0, 16)
    group = col // 4
    token = tl.program_id(1) * 4 + col % 4
    u = tl.arange(0, 128)[None, :]
    kk = tl.arange(0, 512)[None, :]
    on_diagonal = (kk // 128 == group[:, None]) & (token < tokens)[:, None]

    acc = tl.zeros((ROWS, 16), tl.float32)
    for k0 in tl.range(0, K, 512, num_stages=5):
        units = tl.load(q_ptr + r * (K // 4) + k0 // 4 + u, mask=k0 // 4 + u < K // 4, other=0,
                        eviction_policy="evict_first")
        xs = tl.load(x_ptr + token[:, None] * K + k0 + kk, mask=on_diagonal & (k0 + kk < K), other=0.0)
        g = k0 // 128 + group[None, :]
        scale = tl.load(s_ptr + r * (K // 128) + g, mask=g < K // 128, other=0.0)
        evens, odds = tl.split(tl.reshape(xs, (16, 128, 2, 2)))
        x0, x2 = tl.split(evens)
        x1, x3 = tl.split(odds)
        w0, w1, w2, w3 = unpack4(units)
        d = tl.dot(w0, tl.trans(x0))
        d = tl.dot(w1, tl.trans(x1), d)
        d = tl.dot(w2, tl.trans(x2), d)
        d = tl.dot(w3, tl.trans(x3), d)
        acc += d * scale.to(tl.float32)

    y = tl.sum(tl.reshape(acc, (ROWS, 4, 4)), 1)
    t = tl.program_id(1) * 4 + tl.arange(0, 4)[None, :]
    tl.store(y_ptr + t * n_out + out_row[:, None], y.to(tl.float16), mask=(t < tokens) & (out_row[:, None] < n_out))


def slab_gemv(x, packed, scales, y, per_unit):
    shifts = 4 * torch.arange(per_unit, dtype=packed.dtype, device=x.device)
    for r in range(0, packed.shape[0], 2048):
        q, s = packed[r:r + 2048], scales[r:r + 2048]
        w = ((q[:, :, None] >> shifts) & 15).to(torch.float16) - 8
        w = w.view(q.shape[0], -1, 128) * s[:, :, None]
        y[:, r:r + 2048] = x @ w.flatten(1).t()
    return y


def run(x, packed, scales):
    tokens, k = x.shape
    n = packed.shape[0]
    y = torch.empty(tokens, n, dtype=torch.float16, device=x.device)
    per_unit = k // packed.shape[1]
    if per_unit != 2:
        return slab_gemv(x, packed, scales, y, per_unit)
    rows = 64 if n >= 4096 else 32
    diagonal_gemv[(triton.cdiv(n, rows), triton.cdiv(tokens, 4))](
        x.contiguous(), packed.contiguous().view(torch.int16), scales.contiguous(), y, tokens, n, k, rows, num_warps=4)
    return y
