import torch
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources


@triton.jit
def tile_product(pa, pb, pc, M, N, K, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    i = tl.program_id(1) * TM + tl.arange(0, TM)[:, None]
    j = tl.program_id(0) * TN + tl.arange(0, TN)[None, :]
    step = tl.arange(0, TK)
    total = tl.zeros((TM, TN), tl.float32)
    for k0 in range(0, K, TK):
        across, down = k0 + step[None, :], k0 + step[:, None]
        lhs = tl.load(pa + i * K + across, (i < M) & (across < K), 0.0)
        rhs = tl.load(pb + down * N + j, (down < K) & (j < N), 0.0)
        total = tl.dot(lhs, rhs, total, input_precision="tf32")
    tl.store(pc + i * N + j, total, (i < M) & (j < N))


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        # (rows, columns, depth, stages), deepest pipeline first
        self.ladder = [(128, 64, 32, 3)]

    def forward(self, a, b):
        (m, k), n = a.shape, b.shape[1]
        c = a.new_empty((m, n))
        while self.ladder:
            tm, tn, tk, stages = self.ladder[0]
            try:
                grid = (triton.cdiv(n, tn), triton.cdiv(m, tm))
                tile_product[grid](a, b, c, m, n, k, tm, tn, tk, num_warps=8, num_stages=stages)
                break
            except OutOfResources:
                del self.ladder[0]
        else:
            raise RuntimeError("no pipeline fits in this device's shared memory")
        return c
