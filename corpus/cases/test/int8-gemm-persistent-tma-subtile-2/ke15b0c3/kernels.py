import triton
import triton.language as tl


@triton.jit
def _dequant(part, row_scale, WS, BIAS, n0, N, WIDTH: tl.constexpr):
    n = n0 + tl.arange(0, WIDTH)
    ws = tl.load(WS + n, mask=n < N, other=0.0)
    b = tl.load(BIAS + n, mask=n < N, other=0.0)
    return (part.to(tl.float32) * row_scale[:, None] * ws[None, :] + b[None, :]).to(tl.float16)


@triton.jit
def _tile_origin(tile, tiles_m, tiles_n, GROUP: tl.constexpr):
    first = tile // (GROUP * tiles_n) * GROUP
    height = tl.minimum(tiles_m - first, GROUP)
    local = tile % (GROUP * tiles_n)
    return first + local % height, local // height


@triton.jit
def persistent_gemm(a_desc, w_desc, c_desc, AS, WS, BIAS, M, N, K,
                    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SMS: tl.constexpr):
    tiles_m = tl.cdiv(M, BM)
    tiles_n = tl.cdiv(N, BN)
    finished = tl.program_id(0) - SMS
    for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, SMS, flatten=True):
        i, j = _tile_origin(tile, tiles_m, tiles_n, 16)
        acc = tl.zeros((BM, BN), tl.int32)
        for k in range(tl.cdiv(K, BK)):
            acc = tl.dot(a_desc.load([i * BM, k * BK]), w_desc.load([j * BN, k * BK]).T, acc, out_dtype=tl.int32)

        # a separate counter keeps the epilogue independent of the prefetching loads
        finished += SMS
        ci, cj = _tile_origin(finished, tiles_m, tiles_n, 16)
        m = ci * BM + tl.arange(0, BM)
        rs = tl.load(AS + m, mask=m < M, other=0.0)
        left, right = tl.split(tl.permute(tl.reshape(acc, (BM, 2, BN // 2)), (0, 2, 1)))
        c_desc.store([ci * BM, cj * BN], _dequant(left, rs, WS, BIAS, cj * BN, N, BN // 2))
        c_desc.store([ci * BM, cj * BN + BN // 2], _dequant(right, rs, WS, BIAS, cj * BN + BN // 2, N, BN // 2))


@triton.jit
def small_gemm(A, W, C, AS, WS, BIAS, M, N, K, B: tl.constexpr):
    m = tl.program_id(0) * B + tl.arange(0, B)
    n0 = tl.program_id(1) * B
    n = n0 + tl.arange(0, B)
    acc = tl.zeros((B, B), tl.int32)
    for k0 in range(0, K, 64):
        k = k0 + tl.arange(0, 64)
        a = tl.load(A + m[:, None] * K + k[None, :], mask=(m[:, None] < M) & (k[None, :] < K), other=0)
        w = tl.load(W + n[None, :] * K + k[:, None], mask=(n[None, :] < N) & (k[:, None] < K), other=0)
        acc = tl.dot(a, w, acc, out_dtype=tl.int32)
    c = _dequant(acc, tl.load(AS + m, mask=m < M, other=0.0), WS, BIAS, n0, N, B)
    tl.store(C + m[:, None] * N + n[None, :], c, mask=(m[:, None] < M) & (n[None, :] < N))
