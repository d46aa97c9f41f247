import torch
import triton
import triton.language as tl


@triton.jit
def rein_in(vectors, clipped, dim, limit, BITE: tl.constexpr):
    """The second visit to a row finds it in cache, so no row has to fit in registers."""
    vectors += tl.program_id(0).to(tl.int64) * dim
    clipped += tl.program_id(0).to(tl.int64) * dim
    squares = tl.zeros((BITE,), tl.float32)
    for begin in range(0, dim, BITE):
        where = begin + tl.arange(0, BITE)
        piece = tl.load(vectors + where, where < dim, 0.0, eviction_policy="evict_last")
        squares += piece * piece
    norm = tl.sqrt(tl.sum(squares, 0))
    shrink = tl.where(norm > limit, limit / norm, 1.0)
    for begin in range(0, dim, BITE):
        where = begin + tl.arange(0, BITE)
        piece = tl.load(vectors + where, where < dim, 0.0, eviction_policy="evict_first")
        tl.store(clipped + where, piece * shrink, where < dim)


class ModelNew(torch.nn.Module):
    warps = 2

    def forward(self, x, max_norm):
        clipped = torch.empty_like(x)
        rein_in[(x.size(0),)](x, clipped, x.size(1), float(max_norm), BITE=1024, num_warps=self.warps)
        return clipped
