"""All-Triton attention block in three launches.

ln_qkv     keeps a normalized token tile on chip and streams weight tiles past it
local_attn walks backward from the diagonal, and masks only the edge tiles
proj_res   output projection with the bias and the residual in its epilogue
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def ln_qkv(
    X,
    Gamma,
    Beta,
    W,
    Bias,
    QKV,
    T,
    eps,
    C: tl.constexpr,
    BT: tl.constexpr,
    BN: tl.constexpr,
):
    t0 = tl.program_id(0) * BT
    c = tl.arange(0, C)
    x = tl.load(
        tl.make_block_ptr(X, (T, C), (C, 1), (t0, 0), (BT, C), (1, 0)),
        boundary_check=(0,),
        padding_option="zero",
    ).to(tl.float32)
    x -= tl.sum(x, 1)[:, None] * (1.0 / C)
    x *= tl.rsqrt(tl.sum(x * x, 1) * (1.0 / C) + eps)[:, None]
    h = (x * tl.load(Gamma + c)[None, :] + tl.load(Beta + c)[None, :]).to(tl.float16)

    w_blk = tl.make_block_ptr(W, (C, 3 * C), (1, C), (0, 0), (C, BN), (0, 1))
    o_blk = tl.make_block_ptr(QKV, (T, 3 * C), (3 * C, 1), (t0, 0), (BT, BN), (1, 0))
    for n in range(0, 3 * C, BN):
        y = tl.dot(h, tl.load(w_blk)) + tl.load(Bias + n + tl.arange(0, BN))[None, :]
        tl.store(o_blk, y.to(tl.float16), boundary_check=(0,))
        w_blk = tl.advance(w_blk, (0, BN))
        o_blk = tl.advance(o_blk, (0, BN))


@triton.jit
def absorb(s, v, top, mass, o):
    """One online softmax update, in base 2."""
    new_top = tl.maximum(top, tl.max(s, 1))
    keep = tl.exp2(top - new_top)
    p = tl.exp2(s - new_top[:, None])
    return new_top, mass * keep + tl.sum(p, 1), tl.dot(p.to(tl.float16), v, o * keep[:, None])


@triton.jit
def local_attn(
    QKV,
    Y,
    L,
    scale,
    C: tl.constexpr,
    D: tl.constexpr,
    BAND: tl.constexpr,
    B: tl.constexpr,
):
    tile = tl.program_id(0)
    src = QKV + tl.program_id(2) * L * 3 * C + tl.program_id(1) * D
    q_blk = tl.make_block_ptr(src, (L, D), (3 * C, 1), (tile * B, 0), (B, D), (1, 0))
    k_blk = tl.make_block_ptr(src + C, (D, L), (1, 3 * C), (0, tile * B), (D, B), (0, 1))
    v_blk = tl.make_block_ptr(src + 2 * C, (L, D), (3 * C, 1), (tile * B, 0), (B, D), (1, 0))
    past = tl.arange(0, B)[:, None] >= tl.arange(0, B)[None, :]

    q = tl.load(q_blk, boundary_check=(0,), padding_option="zero")
    s = tl.dot(q, tl.load(k_blk, boundary_check=(1,), padding_option="zero")) * scale
    s = tl.where(past, s, float("-inf"))
    top = tl.max(s, 1)
    p = tl.exp2(s - top[:, None])
    mass = tl.sum(p, 1)
    o = tl.dot(p.to(tl.float16), tl.load(v_blk, boundary_check=(0,), padding_option="zero"))

    for _ in range(tl.minimum(tile, BAND - 1)):
        k_blk = tl.advance(k_blk, (0, -B))
        v_blk = tl.advance(v_blk, (-B, 0))
        top, mass, o = absorb(tl.dot(q, tl.load(k_blk)) * scale, tl.load(v_blk), top, mass, o)

    if tile >= BAND:
        # The oldest tile has the complement of the causal mask.
        old = tl.dot(q, tl.load(tl.advance(k_blk, (0, -B)))) * scale
        old = tl.where(past, float("-inf"), old)
        top, mass, o = absorb(old, tl.load(tl.advance(v_blk, (-B, 0))), top, mass, o)

    dst = Y + tl.program_id(2) * L * C + tl.program_id(1) * D
    y_blk = tl.make_block_ptr(dst, (L, D), (C, 1), (tile * B, 0), (B, D), (1, 0))
    tl.store(y_blk, (o / mass[:, None]).to(tl.float16), boundary_check=(0,))


@triton.jit
def proj_res(Y, W, Bias, X, Out, T, C: tl.constexpr, B: tl.constexpr, BK: tl.constexpr):
    n0 = tl.program_id(0) * B
    t0 = tl.program_id(1) * B
    y_blk = tl.make_block_ptr(Y, (T, C), (C, 1), (t0, 0), (B, BK), (1, 0))
    w_blk = tl.make_block_ptr(W, (C, C), (1, C), (0, n0), (BK, B), (0, 1))
    acc = tl.zeros((B, B), tl.float32)
    for _ in range(C // BK):
        acc = tl.dot(tl.load(y_blk, boundary_check=(0,), padding_option="zero"), tl.load(w_blk), acc)
        y_blk = tl.advance(y_blk, (0, BK))
        w_blk = tl.advance(w_blk, (BK, 0))
    acc += tl.load(Bias + n0 + tl.arange(0, B))[None, :]
    acc += tl.load(tl.make_block_ptr(X, (T, C), (C, 1), (t0, n0), (B, B), (1, 0)), boundary_check=(0,))
    out_blk = tl.make_block_ptr(Out, (T, C), (C, 1), (t0, n0), (B, B), (1, 0))
    tl.store(out_blk, acc.to(tl.float16), boundary_check=(0,))


class ModelNew(nn.Module):
    TILE = 64

    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window
        assert window % self.TILE == 0, "the window must be a whole number of tiles"

    def forward(self, x):
        b, seq, c = x.shape
        assert c in (128, 256, 512), f"unsupported width {c}"
        x = x.contiguous()
        t, d = b * seq, c // self.heads
        qkv, y, out = x.new_empty((t, 3 * c)), x.new_empty((t, c)), torch.empty_like(x)

        ln_qkv[(triton.cdiv(t, 64),)](
            x, self.norm.weight, self.norm.bias, self.qkv.weight, self.qkv.bias, qkv,
            t, self.norm.eps, C=c, BT=64, BN=64, num_warps=8, num_stages=2,
        )
        local_attn[(triton.cdiv(seq, self.TILE), self.heads, b)](
            qkv, y, seq, 1.4426950408889634 * d**-0.5,
            C=c, D=d, BAND=self.window // self.TILE, B=self.TILE, num_warps=4, num_stages=2,
        )
        proj_res[(c // 128, triton.cdiv(t, 128))](
            y, self.proj.weight, self.proj.bias, x, out, t, C=c, B=128, BK=64, num_warps=8, num_stages=3,
        )
        return out
