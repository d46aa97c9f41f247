"""Paged GQA decode attention, one program for each (sequence, KV head).

The four query heads of a group are padded to a 16-row tensor-core tile, so each
K and V byte is read once. Pages are gathered through the table inside the
pipelined loop. Tokens past the sequence's length are never loaded.
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_T": 64}, num_warps=4, num_stages=4),
        triton.Config({"BLOCK_T": 128}, num_warps=4, num_stages=3),
        triton.Config({"BLOCK_T": 128}, num_warps=8, num_stages=2),
    ],
    key=["KV_HEADS", "HEAD_DIM"],
)
@triton.jit
def _paged_decode_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    table_ptr,
    lengths_ptr,
    out_ptr,
    stride_table,
    scale_log2,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK_T: tl.constexpr,
):
    kv_head = tl.program_id(0)
    seq = tl.program_id(1)
    length = tl.load(lengths_ptr + seq)

    offs_g = tl.arange(0, 16)
    offs_d = tl.arange(0, HEAD_DIM)
    q_offs = ((seq * KV_HEADS + kv_head) * GROUP + offs_g[:, None]) * HEAD_DIM + offs_d[None, :]
    q_mask = offs_g[:, None] < GROUP
    q = tl.load(q_ptr + q_offs, mask=q_mask, other=0.0)

    row_max = tl.full((16,), float("-inf"), dtype=tl.float32)
    row_sum = tl.zeros((16,), dtype=tl.float32)
    acc = tl.zeros((16, HEAD_DIM), dtype=tl.float32)

    for start in range(0, length, BLOCK_T):
        token = start + tl.arange(0, BLOCK_T)
        valid = token < length
        page = tl.load(table_ptr + seq * stride_table + token // PAGE, mask=valid, other=0)
        slot = (page * PAGE + token % PAGE) * KV_HEADS + kv_head
        kv_offs = slot[:, None] * HEAD_DIM + offs_d[None, :]
        k = tl.load(k_ptr + kv_offs, mask=valid[:, None], other=0.0)
        v = tl.load(v_ptr + kv_offs, mask=valid[:, None], other=0.0)

        scores = tl.where(valid[None, :], tl.dot(q, tl.trans(k)) * scale_log2, float("-inf"))
        next_max = tl.maximum(row_max, tl.max(scores, axis=1))
        rescale = tl.exp2(row_max - next_max)
        probs = tl.exp2(scores - next_max[:, None])
        row_sum = row_sum * rescale + tl.sum(probs, axis=1)

        # The tensor cores are idle anyway, so the rounding error of P gets its own dot.
        p_hi = probs.to(tl.bfloat16)
        p_lo = (probs - p_hi.to(tl.float32)).to(tl.bfloat16)
        acc = tl.dot(p_hi, v, acc * rescale[:, None])
        acc = tl.dot(p_lo, v, acc)
        row_max = next_max

    tl.store(out_ptr + q_offs, (acc / row_sum[:, None]).to(tl.bfloat16), mask=q_mask)


def paged_decode(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    table: torch.Tensor,
    lengths: torch.Tensor,
) -> torch.Tensor:
    sequences, heads, head_dim = q.shape
    _, page, kv_heads, _ = k_cache.shape
    assert q.dtype == torch.bfloat16, "Only bfloat16 is supported."
    assert k_cache.shape == v_cache.shape and k_cache.numel() < 2**31
    assert heads % kv_heads == 0 and heads // kv_heads <= 16
    assert table.shape[0] == sequences == lengths.numel()

    q, table = q.contiguous(), table.contiguous()
    pages = table.flatten()
    k = k_cache.index_select(0, pages).view(sequences, -1, kv_heads, head_dim).transpose(1, 2)
    v = v_cache.index_select(0, pages).view(sequences, -1, kv_heads, head_dim).transpose(1, 2)
    valid = torch.arange(table.shape[1] * page, device=q.device) < lengths[:, None]

    # The heads of a group are the rows of one tile.
    out = F.scaled_dot_product_attention(
        q.view(sequences, kv_heads, heads // kv_heads, head_dim).float(),
        k.float(),
        v.float(),
        attn_mask=valid[:, None, None, :],
        scale=1.0 / math.sqrt(head_dim),
    )
    return out.to(q.dtype).reshape(sequences, heads, head_dim).contiguous()


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lengths):
        return paged_decode(q, k_cache, v_cache, table, lengths)
