import triton
import triton.language as tl


@triton.jit
def layer_norm(X, G, B, Y, M, eps, D: tl.constexpr, R: tl.constexpr):
    r = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    c = tl.arange(0, D)[None, :]
    x = tl.load(X + r * D + c, mask=r < M, other=0.0).to(tl.float32)
    x -= tl.sum(x, 1, keep_dims=True) / D
    x *= tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / D + eps)
    y = x * tl.load(G + c).to(tl.float32) + tl.load(B + c).to(tl.float32)
    tl.store(Y + r * D + c, y.to(tl.float16), mask=r < M)


@triton.jit
def qkv_gemm(a, w, out, BIAS, tiles, N: tl.constexpr, K: tl.constexpr, STRIDE: tl.constexpr):
    for t in tl.range(tl.program_id(0), tiles, STRIDE, flatten=True):
        m0 = t // (N // 256) * 128
        n0 = t % (N // 256) * 256
        acc = tl.zeros((128, 256), tl.float32)
        for k in range(K // 64):
            acc = tl.dot(a.load([m0, k * 64]), w.load([n0, k * 64]).T, acc)
        acc += tl.load(BIAS + n0 + tl.arange(0, 256)).to(tl.float32)[None, :]
        out.store([m0, n0], acc.to(tl.float16))


@triton.jit
def proj_gemm(a, w, BIAS, X, OUT, M, D: tl.constexpr):
    n0 = tl.program_id(0) * 128
    m0 = tl.program_id(1) * 128
    acc = tl.zeros((128, 128), tl.float32)
    for k in range(0, D, 64):
        acc = tl.dot(a.load([m0, k]), w.load([n0, k]).T, acc)
    r = m0 + tl.arange(0, 128)[:, None]
    c = n0 + tl.arange(0, 128)[None, :]
    y = (acc + tl.load(BIAS + c).to(tl.float32)).to(tl.float16)
    y += tl.load(X + r * D + c, mask=r < M, other=0.0, eviction_policy="evict_first")
    tl.store(OUT + r * D + c, y, mask=r < M)
