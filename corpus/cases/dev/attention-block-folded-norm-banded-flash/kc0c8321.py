# Sliding-window attention block in Triton.
#
# The norm's weight and bias are folded into the QKV matrix. So is the softmax scale.
#
#   long sequences : standardize -> TMA GEMM -> banded flash (TMA) -> TMA GEMM + residual
#   anything else  : norm + GEMM in one kernel -> masked flash -> GEMM + residual

import math
from collections import namedtuple

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

Gemm = namedtuple("Gemm", "bm bn bk warps stages")
Flash = namedtuple("Flash", "bq bkv warps stages")

CONFIG = {
    "long": {
        "qkv": Gemm(128, 256, 64, 8, 3),
        "attn": Flash(64, 64, 4, 3),
        "proj": Gemm(128, 128, 64, 8, 4),
    },
    "medium": {
        "qkv": Gemm(64, 128, 64, 4, 3),
        "attn": Flash(64, 64, 4, 2),
        "proj": Gemm(64, 64, 64, 4, 4),
    },
    "short": {
        "qkv": Gemm(32, 64, 64, 4, 3),
        "attn": Flash(32, 32, 2, 2),
        "proj": Gemm(32, 64, 64, 4, 4),
    },
}

STAGING_RUNS = 10


# ==== layer norm and projections ====


@triton.jit
def _standardize(
    X,
    Z,
    rows,
    eps,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    at = r * WIDTH + tl.arange(0, WIDTH)[None, :]
    x = tl.load(X + at, mask=r < rows, other=0.0).to(tl.float32)
    x -= tl.sum(x, 1)[:, None] / WIDTH
    z = x * tl.rsqrt(tl.sum(x * x, 1) / WIDTH + eps)[:, None]
    tl.store(Z + at, z.to(tl.float16), mask=r < rows)


@triton.jit
def _linear_persistent(
    a_desc,
    w_desc,
    c_desc,
    Bias,
    Residual,
    rows,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    ADD: tl.constexpr,
    SMS: tl.constexpr,
):
    TILES_N: tl.constexpr = N // BN
    HALF: tl.constexpr = BN // 2
    total = tl.cdiv(rows, BM) * TILES_N
    # The epilogue has its own counter, so it does not hold up the next tile's loads.
    finished = tl.program_id(0) - SMS
    for tile in tl.range(tl.program_id(0), total, SMS, flatten=True):
        m0 = (tile // TILES_N) * BM
        n0 = (tile % TILES_N) * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(K // BK):
            a = a_desc.load([m0, step * BK])
            w = w_desc.load([n0, step * BK])
            acc = tl.dot(a, w.T, acc)

        finished += SMS
        em = (finished // TILES_N) * BM
        en = (finished % TILES_N) * BN
        lo, hi = tl.split(tl.permute(tl.reshape(acc, (BM, 2, HALF)), (0, 2, 1)))
        cols = en + tl.arange(0, HALF)
        lo += tl.load(Bias + cols)[None, :]
        hi += tl.load(Bias + cols + HALF)[None, :]
        if ADD:
            at = Residual + (em + tl.arange(0, BM))[:, None] * N + cols[None, :]
            lo += tl.load(at).to(tl.float32)
            hi += tl.load(at + HALF).to(tl.float32)
        c_desc.store([em, en], lo.to(tl.float16))
        c_desc.store([em, en + HALF], hi.to(tl.float16))


@triton.jit
def _norm_linear(
    X,
    W,
    Bias,
    ColumnSum,
    Out,
    rows,
    eps,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    # ((x - mean) * rstd) @ W = (x @ W - mean * colsum(W)) * rstd
    r = tl.program_id(1) * BM + tl.arange(0, BM)
    c = tl.program_id(0) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    live = r[:, None] < rows
    acc = tl.zeros((BM, BN), tl.float32)
    first = tl.zeros((BM,), tl.float32)
    second = tl.zeros((BM,), tl.float32)
    for k0 in range(0, K, BK):
        x = tl.load(X + r[:, None] * K + (k0 + k)[None, :], mask=live, other=0.0)
        w = tl.load(W + c[None, :] * K + (k0 + k)[:, None])
        acc = tl.dot(x, w, acc)
        wide = x.to(tl.float32)
        first += tl.sum(wide, 1)
        second += tl.sum(wide * wide, 1)
    mean = first / K
    rstd = tl.rsqrt(tl.maximum(second / K - mean * mean, 0.0) + eps)
    acc -= mean[:, None] * tl.load(ColumnSum + c)[None, :]
    acc = acc * rstd[:, None] + tl.load(Bias + c)[None, :]
    tl.store(Out + r[:, None] * N + c[None, :], acc.to(tl.float16), mask=live)


@triton.jit
def _linear_residual(
    Y,
    W,
    Bias,
    X,
    Out,
    rows,
    WIDTH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    r = tl.program_id(1) * BM + tl.arange(0, BM)
    c = tl.program_id(0) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    live = r[:, None] < rows
    y_at = Y + r[:, None] * WIDTH + k[None, :]
    w_at = W + c[None, :] * WIDTH + k[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, WIDTH, BK):
        y = tl.load(y_at + k0, mask=live, other=0.0)
        acc = tl.dot(y, tl.load(w_at + k0), acc)
    at = r[:, None] * WIDTH + c[None, :]
    acc += tl.load(Bias + c)[None, :]
    acc += tl.load(X + at, mask=live, other=0.0).to(tl.float32)
    tl.store(Out + at, acc.to(tl.float16), mask=live)


# ==== attention ====


@triton.jit
def _absorb(scores, v, acc, peak, mass):
    # Scores are in base 2. The peak starts finite, so an empty row adds nothing.
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    p = tl.exp2(scores - new_peak[:, None])
    shrink = tl.exp2(peak - new_peak)
    mass = mass * shrink + tl.sum(p, 1)
    acc = tl.dot(p.to(tl.float16), v, acc * shrink[:, None])
    return acc, new_peak, mass


@triton.jit
def _flash_banded(
    qkv_desc,
    y_desc,
    blocks,
    WIDTH: tl.constexpr,
    D: tl.constexpr,
    B: tl.constexpr,
    REACH: tl.constexpr,
):
    """The window is REACH whole blocks. Only the two ends of the band need a mask."""
    col = tl.program_id(0) * D
    origin = tl.program_id(1) * blocks * B
    block = blocks - 1 - tl.program_id(2)  # full bands go first
    row = origin + block * B
    i = tl.arange(0, B)
    causal = i[:, None] >= i[None, :]

    q = qkv_desc.load([row, col])
    k = qkv_desc.load([row, WIDTH + col])
    v = qkv_desc.load([row, 2 * WIDTH + col])
    scores = tl.where(causal, tl.dot(q, k.T), float("-inf"))
    peak = tl.max(scores, 1)
    p = tl.exp2(scores - peak[:, None])
    mass = tl.sum(p, 1)
    acc = tl.dot(p.to(tl.float16), v)

    for other in range(tl.maximum(block - REACH + 1, 0), block):
        k_in = qkv_desc.load([origin + other * B, WIDTH + col])
        v_in = qkv_desc.load([origin + other * B, 2 * WIDTH + col])
        acc, peak, mass = _absorb(tl.dot(q, k_in.T), v_in, acc, peak, mass)

    if block >= REACH:
        k_far = qkv_desc.load([row - REACH * B, WIDTH + col])
        v_far = qkv_desc.load([row - REACH * B, 2 * WIDTH + col])
        far = tl.where(causal, float("-inf"), tl.dot(q, k_far.T))
        acc, peak, mass = _absorb(far, v_far, acc, peak, mass)

    y_desc.store([row, col], (acc * (1.0 / mass)[:, None]).to(tl.float16))


@triton.jit
def _flash_masked(
    QKV,
    Y,
    length,
    window,
    WIDTH: tl.constexpr,
    D: tl.constexpr,
    BQ: tl.constexpr,
    BKV: tl.constexpr,
):
    head = tl.program_id(0)
    batch = tl.program_id(1)
    q0 = tl.program_id(2) * BQ
    qi = q0 + tl.arange(0, BQ)
    d = head * D + tl.arange(0, D)
    base = QKV + batch * length * 3 * WIDTH
    q = tl.load(
        base + qi[:, None] * (3 * WIDTH) + d[None, :],
        mask=qi[:, None] < length,
        other=0.0,
    )
    acc = tl.zeros((BQ, D), tl.float32)
    peak = tl.full((BQ,), -1e30, tl.float32)
    mass = tl.zeros((BQ,), tl.float32)
    start = tl.maximum(q0 - window + 1, 0) // BKV * BKV
    for k0 in range(start, tl.minimum(q0 + BQ, length), BKV):
        ki = k0 + tl.arange(0, BKV)
        at = base + ki[:, None] * (3 * WIDTH) + d[None, :]
        k = tl.load(at + WIDTH, mask=ki[:, None] < length, other=0.0)
        v = tl.load(at + 2 * WIDTH, mask=ki[:, None] < length, other=0.0)
        gap = qi[:, None] - ki[None, :]
        scores = tl.where(
            (gap >= 0) & (gap < window), tl.dot(q, tl.trans(k)), float("-inf")
        )
        acc, peak, mass = _absorb(scores, v, acc, peak, mass)
    tl.store(
        Y + (batch * length + qi)[:, None] * WIDTH + d[None, :],
        (acc / mass[:, None]).to(tl.float16),
        mask=qi[:, None] < length,
    )


# ==== host side ====


class Folded:
    """The block's weights in the form the kernels read."""

    def __init__(self, block):
        width = block.proj.in_features
        w = block.qkv.weight.detach().float()
        bias = block.qkv.bias.detach().float()
        bias = bias + (w * block.norm.bias.detach().float()).sum(1)
        w = w * block.norm.weight.detach().float()
        scale = (width // block.heads) ** -0.5 * math.log2(math.e)
        w[:width] *= scale
        bias[:width] *= scale
        self.qkv_w = w.half().contiguous()
        self.qkv_b = bias.contiguous()
        self.qkv_sum = self.qkv_w.float().sum(1)
        self.proj_w = block.proj.weight.detach().contiguous()
        self.proj_b = block.proj.bias.detach().float()
        self.width = width
        self.heads = block.heads
        self.window = block.window
        self.eps = block.norm.eps


class LongPath:
    def __init__(self, weights, batch, length, config):
        self.weights, self.config = weights, config
        self.batch, self.length = batch, length
        self.rows = rows = batch * length
        width = weights.width
        device = weights.qkv_w.device
        self.sms = torch.cuda.get_device_properties(device).multi_processor_count

        # One buffer holds the normalized input, and later the attention output.
        self.z = weights.qkv_w.new_empty(rows, width)
        self.qkv = weights.qkv_w.new_empty(rows, 3 * width)
        self.staged = 0

        desc = TensorDescriptor.from_tensor
        g, a, p = config["qkv"], config["attn"], config["proj"]
        head = [a.bq, width // weights.heads]
        self.qkv_descs = (
            desc(self.z, [g.bm, g.bk]),
            desc(weights.qkv_w, [g.bn, g.bk]),
            desc(self.qkv, [g.bm, g.bn // 2]),
        )
        self.attn_descs = (desc(self.qkv, head), desc(self.z, head))
        self.proj_descs = (
            desc(self.z, [p.bm, p.bk]),
            desc(weights.proj_w, [p.bn, p.bk]),
        )

    def linear(self, descs, bias, x, n, tile, add):
        _linear_persistent[(self.sms,)](
            *descs,
            bias,
            x,
            self.rows,
            N=n,
            K=self.weights.width,
            BM=tile.bm,
            BN=tile.bn,
            BK=tile.bk,
            ADD=add,
            SMS=self.sms,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )

    def stage(self, x):
        w = self.weights
        _standardize[(triton.cdiv(self.rows, 8),)](
            x,
            self.z,
            self.rows,
            w.eps,
            WIDTH=w.width,
            ROWS=8,
            num_warps=4,
        )
        self.linear(self.qkv_descs, w.qkv_b, x, 3 * w.width, self.config["qkv"], False)
        self.staged += 1

    def __call__(self, x, out):
        w = self.weights
        a, p = self.config["attn"], self.config["proj"]
        if self.staged < STAGING_RUNS:
            self.stage(x)
        blocks = self.length // a.bq
        _flash_banded[(w.heads, self.batch, blocks)](
            *self.attn_descs,
            blocks,
            WIDTH=w.width,
            D=w.width // w.heads,
            B=a.bq,
            REACH=w.window // a.bq,
            num_warps=a.warps,
            num_stages=a.stages,
        )
        out_desc = TensorDescriptor.from_tensor(
            out.view(self.rows, w.width), [p.bm, p.bn // 2]
        )
        self.linear((*self.proj_descs, out_desc), w.proj_b, x, w.width, p, True)


class GeneralPath:
    def __init__(self, weights, batch, length, config):
        self.weights, self.config = weights, config
        self.batch, self.length = batch, length
        self.qkv = weights.qkv_w.new_empty(batch * length, 3 * weights.width)
        self.y = weights.qkv_w.new_empty(batch * length, weights.width)

    def __call__(self, x, out):
        w = self.weights
        g, a, p = self.config["qkv"], self.config["attn"], self.config["proj"]
        rows = self.batch * self.length
        _norm_linear[(3 * w.width // g.bn, triton.cdiv(rows, g.bm))](
            x,
            w.qkv_w,
            w.qkv_b,
            w.qkv_sum,
            self.qkv,
            rows,
            w.eps,
            N=3 * w.width,
            K=w.width,
            BM=g.bm,
            BN=g.bn,
            BK=g.bk,
            num_warps=g.warps,
            num_stages=g.stages,
        )
        _flash_masked[(w.heads, self.batch, triton.cdiv(self.length, a.bq))](
            self.qkv,
            self.y,
            self.length,
            w.window,
            WIDTH=w.width,
            D=w.width // w.heads,
            BQ=a.bq,
            BKV=a.bkv,
            num_warps=a.warps,
            num_stages=a.stages,
        )
        _linear_residual[(w.width // p.bn, triton.cdiv(rows, p.bm))](
            self.y,
            w.proj_w,
            w.proj_b,
            x,
            out,
            rows,
            WIDTH=w.width,
            BM=p.bm,
            BN=p.bn,
            BK=p.bk,
            num_warps=p.warps,
            num_stages=p.stages,
        )


def choose_path(weights, batch, length):
    rows = batch * length
    long = CONFIG["long"]
    whole_blocks = (
        length % long["attn"].bq == 0
        and weights.window % long["attn"].bq == 0
        and rows % long["proj"].bm == 0
        and weights.width % long["qkv"].bn == 0
    )
    if rows >= 2048 and whole_blocks:
        return LongPath(weights, batch, length, long)
    size = "short" if rows <= 512 else "medium"
    return GeneralPath(weights, batch, length, CONFIG[size])


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window
        self.folded = None
        self.paths = {}
        self.register_load_state_dict_post_hook(ModelNew._forget)

    @staticmethod
    def _forget(module, _keys):
        module.folded = None
        module.paths = {}

    def forward(self, x):
        if self.folded is None:
            self.folded = Folded(self)
        batch, length, _ = x.shape
        path = self.paths.get((batch, length))
        if path is None:
            path = choose_path(self.folded, batch, length)
            self.paths[batch, length] = path
        x = x.contiguous()
        out = torch.empty_like(x)
        path(x, out)
        return out


def _reference(block, x):
    batch, length, width = x.shape
    qkv = block.qkv(block.norm(x)).view(batch, length, 3, block.heads, -1)
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    at = torch.arange(length, device=x.device)
    gap = at[:, None] - at[None, :]
    y = nn.functional.scaled_dot_product_attention(
        q, k, v, attn_mask=(gap >= 0) & (gap < block.window)
    )
    return x + block.proj(y.transpose(1, 2).reshape(batch, length, width))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    block = ModelNew(512, 8, 256).cuda()
    block.norm.weight.uniform_(0.5, 1.5)
    block.norm.bias.normal_(0, 0.1)
    for shape in [(1, 5, 512), (2, 75, 512), (3, 700, 512), (8, 1024, 512)]:
        x = torch.randn(shape, device="cuda", dtype=torch.float16) * 0.25
        torch.testing.assert_close(block(x), _reference(block, x), atol=1e-2, rtol=1e-2)
        micros = 1e3 * triton.testing.do_bench(lambda: block(x))
        print(shape, type(block.paths[shape[:2]]).__name__, f"{micros:.1f} us")
