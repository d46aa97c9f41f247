"""Causal attention over at most sixteen tiles a side.

Each query tile starts on its diagonal and follows its own ring through the earlier key tiles, so that
the programs of one head don't all ask for the same keys at the same moment.
"""
import functools

import torch
import triton
import triton.language as tl
from task import input_t, output_t

# RINGS[i], nibble j: the key tile that query tile i takes after key tile j.
RINGS = (
    0x0000000000000000,
    0x0000000000000001,
    0x0000000000000021,
    0x0000000000001302,
    0x0000000000014302,
    0x0000000000205143,
    0x0000000003051642,
    0x0000000051274036,
    0x0000000513680427,
    0x0000005183460972,
    0x00000084A9327561,
    0x00006809B1475A23,
    0x0006A504923C71B8,
    0x0001763B2985CAD4,
    0x05467C8109DA2E3B,
    0x046DC87FB51A29E3,
)


@functools.cache
def ring_table(device):
    links = [[(ring >> 4 * j) & 15 for j in range(16)] for ring in RINGS]
    return torch.tensor(links, dtype=torch.int32, device=device)


@triton.jit
def ring_attention(Q, K, V, O, links, length, scale, TILE: tl.constexpr, DIM: tl.constexpr):
    home = tl.program_id(1)
    base = tl.program_id(0).to(tl.int64) * length * DIM
    step = tl.arange(0, TILE)
    d = tl.arange(0, DIM)[None, :]
    qi = home * TILE + step
    q = tl.load(Q + base + qi[:, None] * DIM + d, mask=qi[:, None] < length, other=0.0)

    top = tl.full((TILE,), float("-inf"), tl.float32)
    denom = tl.zeros((TILE,), tl.float32)
    acc = tl.zeros((TILE, DIM), tl.float32)
    tile = home
    going = home >= 0
    while going:
        kj = tile * TILE + step
        at = base + kj[:, None] * DIM + d
        k = tl.load(K + at, mask=kj[:, None] < length, other=0.0)
        v = tl.load(V + at, mask=kj[:, None] < length, other=0.0)
        s = tl.dot(q, tl.trans(k)) * scale
        s = tl.where(kj[None, :] <= qi[:, None], s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1))
        fade = tl.exp2(top - new_top)
        p = tl.exp2(s - new_top[:, None])
        denom = denom * fade + tl.sum(p, 1)
        acc = acc * fade[:, None] + tl.dot(p.to(tl.float16), v)
        top = new_top
        tile = tl.load(links + home * 16 + tile)
        going = tile != home

    tl.store(O + base + qi[:, None] * DIM + d, (acc / denom[:, None]).to(tl.float16), mask=qi[:, None] < length)


def custom_kernel(data: input_t) -> output_t:
    q, k, v = data
    batch, heads, length, dim = q.shape
    tile, warps = (16, 2) if length <= 256 else (128, 8)
    out = torch.empty_like(q)
    ring_attention[(batch * heads, triton.cdiv(length, tile))](
        q, k, v, out, ring_table(q.device), length, 1.4426950408889634 * dim**-0.5,
        TILE=tile, DIM=dim, num_warps=warps,
    )
    return out
