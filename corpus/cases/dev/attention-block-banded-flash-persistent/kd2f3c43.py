"""Pre-norm sliding-window attention block in Triton.

Short inputs fuse the norm into the QKV product and use a one-shot softmax.
Longer ones use a flash loop over the band. Large aligned ones also use TMA.
"""

from collections import namedtuple

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2E = 1.4426950408889634

Gemm = namedtuple("Gemm", "bm bn bk warps stages")
Flash = namedtuple("Flash", "block warps stages")

CONFIGS = {
    "short": {
        "qkv": Gemm(16, 64, 0, 4, 1),
        "proj": Gemm(32, 64, 64, 4, 3),
    },
    "ragged": {
        "qkv": Gemm(64, 128, 64, 4, 3),
        "flash": Flash(64, 4, 2),
        "proj": Gemm(64, 64, 64, 4, 3),
    },
    "aligned": {
        "qkv": Gemm(128, 256, 64, 8, 3),
        "flash": Flash(64, 4, 3),
        "proj": Gemm(128, 128, 64, 8, 4),
    },
}


# ---------------------------------------------------------------- layer norm


@triton.jit
def normed_rows(
    X,
    Gamma,
    Beta,
    rows,
    M,
    eps,
    C: tl.constexpr,
):
    cs = tl.arange(0, C)[None, :]
    x = tl.load(X + rows[:, None] * C + cs, mask=rows[:, None] < M, other=0.0)
    x = x.to(tl.float32)
    x = x - (tl.sum(x, 1) / C)[:, None]
    rstd = tl.rsqrt(tl.sum(x * x, 1) / C + eps)
    gamma = tl.load(Gamma + cs).to(tl.float32)
    beta = tl.load(Beta + cs).to(tl.float32)
    return (x * rstd[:, None] * gamma + beta).to(tl.float16)


@triton.jit
def layer_norm(
    X,
    Gamma,
    Beta,
    Out,
    M,
    eps,
    C: tl.constexpr,
    ROWS: tl.constexpr,
):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    y = normed_rows(X, Gamma, Beta, rows, M, eps, C)
    dst = Out + rows[:, None] * C + tl.arange(0, C)[None, :]
    tl.store(dst, y, mask=rows[:, None] < M)


# --------------------------------------------------------------------- GEMMs


@triton.jit
def norm_linear_short(
    X,
    Gamma,
    Beta,
    W,
    Bias,
    Out,
    M,
    eps,
    C: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    a = normed_rows(X, Gamma, Beta, rows, M, eps, C)
    w = tl.load(W + cols[None, :] * C + tl.arange(0, C)[:, None])
    y = tl.dot(a, w) + tl.load(Bias + cols)[None, :]
    dst = Out + rows[:, None] * (3 * C) + cols[None, :]
    tl.store(dst, y.to(tl.float16), mask=rows[:, None] < M)


@triton.jit
def linear_masked(
    A,
    W,
    Bias,
    Skip,
    Out,
    M,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, K, BK):
        ks = k0 + tl.arange(0, BK)
        a = tl.load(A + rows * K + ks[None, :], mask=rows < M, other=0.0)
        acc = tl.dot(a, tl.load(W + cols * K + ks[:, None]), acc)
    y = (acc + tl.load(Bias + cols)).to(tl.float16)
    if Skip is not None:
        y += tl.load(Skip + rows * N + cols, mask=rows < M, other=0.0)
    tl.store(Out + rows * N + cols, y, mask=rows < M)


@triton.jit
def linear_persistent(
    a_desc,
    w_desc,
    Bias,
    Skip,
    Out,
    M,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SMS: tl.constexpr,
):
    tiles = (M // BM) * (N // BN)
    for tile in tl.range(tl.program_id(0), tiles, SMS, flatten=True):
        m0 = (tile // (N // BN)) * BM
        n0 = (tile % (N // BN)) * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(K // BK):
            a = a_desc.load([m0, k * BK])
            w = w_desc.load([n0, k * BK])
            acc = tl.dot(a, w.T, acc)
        cols = n0 + tl.arange(0, BN)[None, :]
        at = (m0 + tl.arange(0, BM)[:, None]) * N + cols
        y = (acc + tl.load(Bias + cols)).to(tl.float16)
        if Skip is not None:
            y += tl.load(Skip + at)
        tl.store(Out + at, y)


# ----------------------------------------------------------------- attention


@triton.jit
def softmax_step(s, v, top, mass, acc):
    new_top = tl.maximum(top, tl.max(s, 1))
    p = tl.exp2(s - new_top[:, None])
    decay = tl.exp2(top - new_top)
    mass = mass * decay + tl.sum(p, 1)
    acc = tl.dot(p.to(tl.float16), v, acc * decay[:, None])
    return new_top, mass, acc


@triton.jit
def attend_short(
    QKV,
    Out,
    L,
    scale,
    C: tl.constexpr,
    HD: tl.constexpr,
    WINDOW: tl.constexpr,
    BQ: tl.constexpr,
    KEYS: tl.constexpr,
):
    qs = tl.program_id(0) * BQ + tl.arange(0, BQ)[:, None]
    ds = tl.program_id(1) * HD + tl.arange(0, HD)[None, :]
    first = tl.program_id(2) * L
    ks = tl.arange(0, KEYS)
    q = tl.load(QKV + (first + qs) * (3 * C) + ds, mask=qs < L, other=0.0)
    kv = QKV + (first + ks[:, None]) * (3 * C) + ds
    k = tl.load(kv + C, mask=ks[:, None] < L, other=0.0)
    v = tl.load(kv + 2 * C, mask=ks[:, None] < L, other=0.0)
    gap = qs - ks[None, :]
    s = tl.where((gap >= 0) & (gap < WINDOW), tl.dot(q, k.T) * scale, -1e30)
    p = tl.exp2(s - tl.max(s, 1)[:, None])
    y = tl.dot(p.to(tl.float16), v) / tl.sum(p, 1)[:, None]
    tl.store(Out + (first + qs) * C + ds, y.to(tl.float16), mask=qs < L)


@triton.jit
def attend_ragged(
    QKV,
    Out,
    L,
    scale,
    C: tl.constexpr,
    HD: tl.constexpr,
    WINDOW: tl.constexpr,
    B: tl.constexpr,
):
    q0 = tl.program_id(0) * B
    qs = q0 + tl.arange(0, B)[:, None]
    ds = tl.program_id(1) * HD + tl.arange(0, HD)[None, :]
    first = tl.program_id(2) * L
    q = tl.load(QKV + (first + qs) * (3 * C) + ds, mask=qs < L, other=0.0)
    top = tl.full((B,), -1e30, tl.float32)
    mass = tl.zeros((B,), tl.float32)
    acc = tl.zeros((B, HD), tl.float32)
    for k0 in range(tl.maximum(q0 - WINDOW + 1, 0) // B * B, q0 + B, B):
        ks = k0 + tl.arange(0, B)
        kv = QKV + (first + ks[:, None]) * (3 * C) + ds
        k = tl.load(kv + C, mask=ks[:, None] < L, other=0.0)
        v = tl.load(kv + 2 * C, mask=ks[:, None] < L, other=0.0)
        gap = qs - ks[None, :]
        s = tl.dot(q, k.T) * scale
        s = tl.where((gap >= 0) & (gap < WINDOW), s, float("-inf"))
        top, mass, acc = softmax_step(s, v, top, mass, acc)
    y = acc / mass[:, None]
    tl.store(Out + (first + qs) * C + ds, y.to(tl.float16), mask=qs < L)


@triton.jit
def attend_aligned(
    qkv_desc,
    out_desc,
    L,
    scale,
    C: tl.constexpr,
    HD: tl.constexpr,
    WINDOW: tl.constexpr,
    B: tl.constexpr,
):
    # Late query blocks have a full band, so they are scheduled first.
    q0 = (tl.num_programs(2) - 1 - tl.program_id(2)) * B
    d0 = tl.program_id(0) * HD
    first = tl.program_id(1) * L
    q = qkv_desc.load([first + q0, d0])
    causal = tl.arange(0, B)[:, None] >= tl.arange(0, B)[None, :]

    # The diagonal tile and the trailing tile have complementary masks.
    # One softmax covers both of them.
    tail = first + tl.maximum(q0 - WINDOW, 0)
    near = tl.dot(q, qkv_desc.load([first + q0, C + d0]).T)
    far = tl.dot(q, qkv_desc.load([tail, C + d0]).T)
    far = tl.where(q0 >= WINDOW, far, float("-inf"))
    s = tl.where(causal, near, far) * scale
    top = tl.max(s, 1)
    p = tl.exp2(s - top[:, None])
    mass = tl.sum(p, 1)
    v_near = qkv_desc.load([first + q0, 2 * C + d0])
    v_far = qkv_desc.load([tail, 2 * C + d0])
    acc = tl.dot(tl.where(causal, p, 0.0).to(tl.float16), v_near)
    acc = tl.dot(tl.where(causal, 0.0, p).to(tl.float16), v_far, acc)

    # Tiles between the two need no mask.
    for k0 in range(tl.maximum(q0 - WINDOW + B, 0), q0, B):
        k = qkv_desc.load([first + k0, C + d0])
        v = qkv_desc.load([first + k0, 2 * C + d0])
        top, mass, acc = softmax_step(tl.dot(q, k.T) * scale, v, top, mass, acc)
    y = acc * (1.0 / mass)[:, None]
    out_desc.store([first + q0, d0], y.to(tl.float16))


# ---------------------------------------------------------------------- host


def classify(batch, length, width, window):
    if length <= 128 and batch * length <= 512 and width <= 512:
        return "short"
    tiles_fit = length % 128 == 0 and window % 64 == 0 and width % 256 == 0
    return "aligned" if tiles_fit and batch * length >= 2048 else "ragged"


class Plan:
    """Scratch memory and launches for one input shape."""

    def __init__(self, block, batch, length):
        c = block.width
        self.batch, self.length, self.width = batch, length, c
        self.rows = batch * length
        self.heads, self.window = block.heads, block.window
        self.head_dim = c // block.heads
        self.scale = LOG2E * self.head_dim**-0.5
        self.eps = block.norm.eps
        self.kind = classify(batch, length, c, block.window)
        self.cfg = CONFIGS[self.kind]

        self.gamma = block.norm.weight.detach()
        self.beta = block.norm.bias.detach()
        self.weight = {}
        self.bias = {}
        for name in ("qkv", "proj"):
            layer = getattr(block, name)
            self.weight[name] = layer.weight.detach().contiguous()
            self.bias[name] = layer.bias.detach().float()

        # `act` holds the normed input first, then the attention output.
        self.act = self.gamma.new_empty((self.rows, c))
        self.qkv = self.gamma.new_empty((self.rows, 3 * c))
        if self.kind == "aligned":
            self.build_descriptors()

    def build_descriptors(self):
        make = TensorDescriptor.from_tensor
        self.operands = {}
        for name, weight in self.weight.items():
            g = self.cfg[name]
            self.operands[name] = (
                make(self.act, [g.bm, g.bk]),
                make(weight, [g.bn, g.bk]),
            )
        box = [self.cfg["flash"].block, self.head_dim]
        self.flash_io = (make(self.qkv, box), make(self.act, box))
        props = torch.cuda.get_device_properties(self.act.device)
        self.sms = props.multi_processor_count

    def linear(self, name, skip, out):
        g = self.cfg[name]
        n = self.weight[name].shape[0]
        grid = (triton.cdiv(self.rows, g.bm), n // g.bn)
        if self.kind == "aligned":
            linear_persistent[(min(self.sms, grid[0] * grid[1]),)](
                *self.operands[name],
                self.bias[name],
                skip,
                out,
                self.rows,
                N=n,
                K=self.width,
                BM=g.bm,
                BN=g.bn,
                BK=g.bk,
                SMS=self.sms,
                num_warps=g.warps,
                num_stages=g.stages,
            )
            return
        linear_masked[grid](
            self.act,
            self.weight[name],
            self.bias[name],
            skip,
            out,
            self.rows,
            N=n,
            K=self.width,
            BM=g.bm,
            BN=g.bn,
            BK=g.bk,
            num_warps=g.warps,
            num_stages=g.stages,
        )

    def mix_short(self, x):
        g = self.cfg["qkv"]
        norm_linear_short[(triton.cdiv(self.rows, g.bm), 3 * self.width // g.bn)](
            x,
            self.gamma,
            self.beta,
            self.weight["qkv"],
            self.bias["qkv"],
            self.qkv,
            self.rows,
            self.eps,
            C=self.width,
            BM=g.bm,
            BN=g.bn,
            num_warps=g.warps,
            num_stages=g.stages,
        )
        attend_short[(triton.cdiv(self.length, 16), self.heads, self.batch)](
            self.qkv,
            self.act,
            self.length,
            self.scale,
            C=self.width,
            HD=self.head_dim,
            WINDOW=self.window,
            BQ=16,
            KEYS=max(16, triton.next_power_of_2(self.length)),
            num_warps=4,
        )

    def mix_long(self, x):
        layer_norm[(triton.cdiv(self.rows, 8),)](
            x,
            self.gamma,
            self.beta,
            self.act,
            self.rows,
            self.eps,
            C=self.width,
            ROWS=8,
            num_warps=4,
        )
        self.linear("qkv", None, self.qkv)
        f = self.cfg["flash"]
        blocks = triton.cdiv(self.length, f.block)
        if self.kind == "aligned":
            launch = attend_aligned[(self.heads, self.batch, blocks)]
            io = self.flash_io
        else:
            launch = attend_ragged[(blocks, self.heads, self.batch)]
            io = (self.qkv, self.act)
        launch(
            *io,
            self.length,
            self.scale,
            C=self.width,
            HD=self.head_dim,
            WINDOW=self.window,
            B=f.block,
            num_warps=f.warps,
            num_stages=f.stages,
        )

    def __call__(self, x):
        if self.kind == "short":
            self.mix_short(x)
        else:
            self.mix_long(x)
        out = torch.empty_like(x)
        self.linear("proj", x, out)
        return out


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        if width < 128 or width & (width - 1):
            raise ValueError("width must be a power of two, at least 128")
        if width % heads or width // heads not in (16, 32, 64, 128):
            raise ValueError("head size must be 16, 32, 64 or 128")
        if window < 1:
            raise ValueError("window must be positive")
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.width = width
        self.heads = heads
        self.window = window
        self.plans = {}
        self.versions = None

    def forward(self, x):
        if x.dim() != 3 or x.shape[2] != self.width:
            raise ValueError(f"expected (batch, length, {self.width})")
        if x.dtype != torch.float16 or not x.is_cuda:
            raise TypeError("expected a float16 CUDA tensor")
        if x.numel() == 0:
            return torch.empty_like(x)
        versions = [
            (p.data_ptr(), p._version)
            for layer in (self.norm, self.qkv, self.proj)
            for p in (layer.weight, layer.bias)
        ]
        if versions != self.versions:
            self.plans, self.versions = {}, versions
        key = (x.shape, torch.cuda.current_stream().cuda_stream)
        plan = self.plans.get(key)
        if plan is None:
            plan = self.plans[key] = Plan(self, x.shape[0], x.shape[1])
        return plan(x.contiguous())


if __name__ == "__main__":

    def with_sdpa(m, x):
        b, n, _ = x.shape
        parts = m.qkv(m.norm(x)).chunk(3, -1)
        q, k, v = (t.reshape(b, n, m.heads, -1).transpose(1, 2) for t in parts)
        band = torch.ones(n, n, dtype=torch.bool, device=x.device)
        y = F.scaled_dot_product_attention(q, k, v, band.tril().triu(1 - m.window))
        return x + m.proj(y.transpose(1, 2).flatten(2))

    with torch.no_grad():
        model = ModelNew(512, 8, 256).cuda()
        for b, n in [(1, 5), (2, 75), (3, 333), (8, 1024)]:
            x = torch.randn(b, n, 512, device="cuda").half() * 0.25
            got, want = model(x), with_sdpa(model, x)
            assert torch.allclose(got, want, atol=1e-2, rtol=1e-2), (b, n)
            ours = triton.testing.do_bench(lambda: model(x))
            base = triton.testing.do_bench(lambda: with_sdpa(model, x))
            print(b, n, classify(b, n, 512, 256), f"{ours:.4f} ms, sdpa {base:.4f} ms")
