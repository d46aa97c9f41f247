import torch
import triton
import triton.language as tl


@triton.jit
def _reorder_and_clear(
    x_ptr, xr_ptr, y_ptr, x_size, y_size, BLOCK: tl.constexpr
):
    # Within a group, element 4h + j moves to 32j + h. Plane j then matches
    # nibble j of every 16-bit word.
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = i // 128 * 128 + i % 32 * 4 + i % 128 // 32
    tl.store(xr_ptr + i, tl.load(x_ptr + source, mask=i < x_size), mask=i < x_size)
    tl.store(y_ptr + i, tl.zeros((BLOCK,), tl.float16), mask=i < y_size)


@triton.jit
def _unpack(words):
    # 0x6400 is 1024 in half precision, whose last place is worth one.
    return tl.inline_asm_elementwise(
        """{
        .reg .b32 w, up, a, b, c, d, near, sixteenth, far;
        mov.b32 w, $4;
        shr.u32 up, w, 8;
        lop3.b32 a, w, 0x000f000f, 0x64006400, 0xea;
        lop3.b32 b, w, 0x00f000f0, 0x64006400, 0xea;
        lop3.b32 c, up, 0x000f000f, 0x64006400, 0xea;
        lop3.b32 d, up, 0x00f000f0, 0x64006400, 0xea;
        mov.b32 near, 0x64086408;
        mov.b32 sixteenth, 0x2c002c00;
        mov.b32 far, 0xd480d480;
        sub.f16x2 $0, a, near;
        fma.rn.f16x2 $1, b, sixteenth, far;
        sub.f16x2 $2, c, near;
        fma.rn.f16x2 $3, d, sixteenth, far;
        }""",
        "=r,=r,=r,=r,r",
        [words],
        dtype=(tl.float16, tl.float16, tl.float16, tl.float16),
        is_pure=True,
        pack=2,
    )


@triton.jit
def _split_k(
    w_ptr,
    s_ptr,
    xr_ptr,
    y_ptr,
    tokens,
    n_out,
    K: tl.constexpr,
    PER_SPLIT: tl.constexpr,
):
    out = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    tok = tl.program_id(2) * 16 + tl.arange(0, 16)[None, :]
    h = tl.arange(0, 32)
    has_row = out < n_out
    has_tok = tok < tokens
    total = tl.zeros((64, 16), tl.float32)
    for i in range(PER_SPLIT):
        group = tl.program_id(1) * PER_SPLIT + i
        words = tl.load(
            w_ptr + out * (K // 4) + group * 32 + h[None, :], mask=has_row, other=0
        )
        w0, w1, w2, w3 = _unpack(words)
        xs = xr_ptr + tok * K + group * 128 + h[:, None]
        part = tl.dot(w0, tl.load(xs, has_tok, 0.0), out_dtype=tl.float16)
        part = tl.dot(w1, tl.load(xs + 32, has_tok, 0.0), part, out_dtype=tl.float16)
        part = tl.dot(w2, tl.load(xs + 64, has_tok, 0.0), part, out_dtype=tl.float16)
        part = tl.dot(w3, tl.load(xs + 96, has_tok, 0.0), part, out_dtype=tl.float16)
        scale = tl.load(s_ptr + out * (K // 128) + group, mask=has_row, other=0.0)
        total += part.to(tl.float32) * scale.to(tl.float32)
    tl.atomic_add(
        y_ptr + tok * n_out + out,
        total.to(tl.float16),
        mask=has_row & has_tok,
        sem="relaxed",
    )


def custom_kernel(data):
    x, packed, scales = (t.contiguous() for t in data)
    tokens, k = x.shape
    n_out, groups = scales.shape
    splits = 4 if groups % 4 == 0 else 1
    reordered = torch.empty_like(x)
    y = x.new_empty(tokens, n_out)
    _reorder_and_clear[(triton.cdiv(tokens * max(k, n_out), 512),)](
        x, reordered, y, x.numel(), y.numel(), 512
    )
    _split_k[(triton.cdiv(n_out, 64), splits, triton.cdiv(tokens, 16))](
        packed.view(torch.int16),
        scales,
        reordered,
        y,
        tokens,
        n_out,
        k,
        groups // splits,
        num_warps=4,
        num_stages=5,
    )
    return y
