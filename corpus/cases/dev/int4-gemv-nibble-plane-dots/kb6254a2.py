"""W4A16 GEMV on tensor cores.

Nibble j of each word multiplies x[8 * word + j]. So a group of 128 weights is
eight 16-wide dots, one for each nibble position, and the weights never need to
be interleaved. A small kernel first reorders x to match and pads it to 16 rows.
The group's scale is applied to its fp32 partial sum.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

GROUP_SIZE = 128
TOKEN_PAD = 16


@triton.jit
def _reorder_x_kernel(
    x_ptr,
    planes_ptr,
    tokens,
    K,
):
    """planes[group, token, nibble, word] = x[token, 128 * group + 8 * word + nibble]."""
    group = tl.program_id(0)
    t = tl.arange(0, 16)[:, None]
    pos = tl.arange(0, 128)[None, :]
    src = group * 128 + (pos % 16) * 8 + pos // 16
    x = tl.load(x_ptr + t * K + src, mask=t < tokens, other=0.0)
    tl.store(planes_ptr + group * 2048 + t * 128 + pos, x)


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_N": 16}, num_warps=1, num_stages=5),
        triton.Config({"BLOCK_N": 32}, num_warps=2, num_stages=5),
        triton.Config({"BLOCK_N": 64}, num_warps=4, num_stages=6),
    ],
    key=["N", "K"],
)
@triton.jit
def _w4a16_kernel(
    planes_ptr,
    packed_ptr,
    scales_ptr,
    out_ptr,
    tokens,
    N,
    K: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    offs_n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = tl.minimum(offs_n, N - 1)
    offs_w = tl.arange(0, 16)
    offs_t = tl.arange(0, 16)
    w_ptrs = packed_ptr + rows[:, None] * (K // 8) + offs_w[None, :]
    x_ptrs = planes_ptr + offs_t[None, :] * 128 + offs_w[:, None]

    acc = tl.zeros((BLOCK_N, 16), dtype=tl.float32)
    for g in range(K // 128):
        words = tl.load(w_ptrs + g * 16)
        scale = tl.load(scales_ptr + rows * (K // 128) + g).to(tl.float32)
        partial = tl.zeros((BLOCK_N, 16), dtype=tl.float32)
        for j in tl.static_range(8):
            # 0x6400 | q is the fp16 number 1024 + q.
            bits = (((words >> (4 * j)) & 15) | 0x6400).to(tl.int16)
            w = (bits.to(tl.float16, bitcast=True) - 1032.0).to(tl.float16)
            partial = tl.dot(w, tl.load(x_ptrs + g * 2048 + j * 16), partial)
        acc += partial * scale[:, None]

    mask = (offs_n[:, None] < N) & (offs_t[None, :] < tokens)
    tl.store(out_ptr + offs_t[None, :] * N + offs_n[:, None], acc.to(tl.float16), mask=mask)


def int4_gemv(
    x: torch.Tensor,
    packed: torch.Tensor,
    scales: torch.Tensor,
) -> torch.Tensor:
    tokens, K = x.shape
    N = packed.shape[0]
    assert x.dtype == torch.float16 and packed.dtype == torch.int32
    assert tokens <= TOKEN_PAD, f"At most {TOKEN_PAD} tokens, got {tokens}"
    assert packed.shape[1] * 8 == K and scales.shape == (N, K // GROUP_SIZE)

    groups = K // GROUP_SIZE
    planes = x.new_empty((groups, TOKEN_PAD, GROUP_SIZE))
    _reorder_x_kernel[(groups,)](x.contiguous(), planes, tokens, K)

    out = x.new_empty((tokens, N))
    grid = lambda meta: (triton.cdiv(N, meta["BLOCK_N"]),)
    _w4a16_kernel[grid](planes, packed.contiguous(), scales.contiguous(), out, tokens, N, K=K)
    return out


class ModelNew(nn.Module):
    def forward(self, x, packed, scales):
        return int4_gemv(x, packed, scales)
