import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def resident_product(A, B, C, M, N, K, workers,
                     TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    across = tl.cdiv(N, TN)
    tiles = tl.cdiv(M, TM) * across
    me = tl.program_id(0)
    # one past the last tile that this worker owns
    horizon = tl.minimum(tiles, workers)
    for tile in range(me, horizon, workers):
        r = (tile // across) * TM + tl.arange(0, TM)
        c = (tile % across) * TN + tl.arange(0, TN)
        total = tl.zeros((TM, TN), tl.float32)
        for depth in range(0, K, TK):
            d = depth + tl.arange(0, TK)
            left = tl.load(A + r[:, None] * K + d[None, :], (r[:, None] < M) & (d[None, :] < K), 0.0)
            right = tl.load(B + d[:, None] * N + c[None, :], (d[:, None] < K) & (c[None, :] < N), 0.0)
            total = tl.dot(left, right, total, input_precision="ieee")
        tl.store(C + r[:, None] * N + c[None, :], total, (r[:, None] < M) & (c[None, :] < N))


class ModelNew(nn.Module):
    """Persistent SGEMM: a fixed pool of CTAs walks the output tiles in row-major order."""

    TILE = (64, 64, 16)
    POOL = 264  # two CTAs per SM on an H100 SXM

    def forward(self, a, b):
        (m, k), n = a.shape, b.shape[1]
        tm, tn, tk = self.TILE
        # no memset: the epilogue overwrites rather than accumulates
        c = torch.empty((m, n), dtype=a.dtype, device=a.device)
        workers = min(self.POOL, triton.cdiv(m, tm) * triton.cdiv(n, tn))
        resident_product[(workers,)](a, b, c, m, n, k, workers, tm, tn, tk, num_warps=4, num_stages=3)
        return c
