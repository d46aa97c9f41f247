import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def closeness(Dots, Norms, Weights, rows, scale, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    tile = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64)
    row = tile * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, BLOCK)[None, :]
    mask = (row < rows) & (col < N)
    dots = tl.load(Dots + row * N + col, mask, other=0.0)
    norm = tl.load(Norms + col, col < N, other=0.0)
    # The point's own norm is the same along a row, so the softmax cancels it.
    logits = tl.where(col < N, (2 * dots - norm * norm) * scale, float("-inf"))
    p = tl.exp(logits - tl.max(logits, 1)[:, None])
    tl.store(Weights + row * N + col, p * (1.0 / tl.sum(p, 1))[:, None], mask)


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature

    @torch.no_grad()
    def forward(self, x):
        dots = torch.mm(x, self.codebook.t(), out_dtype=torch.float32)
        norms = torch.linalg.vector_norm(self.codebook, dim=1, dtype=torch.float32)
        rows, n = dots.shape
        weights = x.new_empty(rows, n)
        closeness[(triton.cdiv(rows, 4),)](
            dots, norms, weights, rows, 1.0 / self.temperature,
            N=n, ROWS=4, BLOCK=triton.next_power_of_2(n), num_warps=2,
        )
        return torch.mm(weights, self.codebook)
