import triton
import triton.language as tl


@triton.jit
def rms_rows(X, G, H, eps, D: tl.constexpr):
    c = tl.arange(0, D)
    at = tl.program_id(0) * D + c
    v = tl.load(X + at).to(tl.float32)
    v = (v * tl.rsqrt(tl.sum(v * v) / D + eps)).to(tl.bfloat16).to(tl.float32)
    tl.store(H + at, (v * tl.load(G + c).to(tl.float32)).to(tl.bfloat16))


@triton.jit
def silu(g):
    half = 0.5 * g
    t = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [half], dtype=tl.float32, is_pure=True, pack=1)
    return half * t + half


@triton.jit
def swiglu_gemm(a_desc, w_desc, o_desc, m_tiles, N2: tl.constexpr, K: tl.constexpr,
                BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SMS: tl.constexpr):
    """The rows of w alternate gate and up, so each thread holds both halves of its pairs."""
    for tile in tl.range(tl.program_id(0), m_tiles * (N2 // BN), SMS, flatten=True):
        m0 = (tile % m_tiles) * BM
        nt = tile // m_tiles
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(K // BK):
            acc = tl.dot(a_desc.load([m0, k * BK]), w_desc.load([nt * BN, k * BK]).T, acc)
        g, u = tl.split(tl.reshape(acc, (BM, BN // 2, 2)))
        o_desc.store([m0, nt * (BN // 2)], (silu(g) * u).to(tl.bfloat16))


@triton.jit
def down_residual(a_desc, w_desc, X, OUT, M, N: tl.constexpr, K: tl.constexpr,
                  BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    n0 = tl.program_id(0) * BN
    m0 = tl.program_id(1) * BM
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        acc = tl.dot(a_desc.load([m0, k]), w_desc.load([n0, k]).T, acc)
    r = m0 + tl.arange(0, BM)[:, None]
    at = r * N + n0 + tl.arange(0, BN)[None, :]
    res = tl.load(X + at, mask=r < M, other=0.0, eviction_policy="evict_first")
    tl.store(OUT + at, acc.to(tl.bfloat16) + res, mask=r < M)
