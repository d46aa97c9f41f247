import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def row_moments(logits, moments, n, PAD: tl.constexpr):
    r = tl.program_id(0).to(tl.int64)
    j = tl.arange(0, PAD)
    v = tl.load(logits + r * n + j, mask=j < n, other=float("-inf"))
    crest = tl.max(v, 0)
    tl.store(moments + 2 * r, crest)
    tl.store(moments + 2 * r + 1, 1.0 / tl.sum(tl.exp(v - crest), 0))


@triton.jit
def emit_probabilities(logits, moments, probs, n, PIECE: tl.constexpr):
    r = tl.program_id(0).to(tl.int64)
    j = tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    crest = tl.load(moments + 2 * r)
    weight = tl.load(moments + 2 * r + 1)
    v = tl.load(logits + r * n + j, mask=j < n, other=float("-inf"))
    tl.store(probs + r * n + j, tl.exp(v - crest) * weight, mask=j < n)


class ModelNew(nn.Module):
    """Softmax split into a reduction and a purely streaming pass."""

    MAX_SLOTS = 16

    def __init__(self):
        super().__init__()
        self.slots = {}

    def moments_for(self, x):
        # one side buffer per input, so that interleaved inputs never share one
        rows, n = x.shape
        key = (x.data_ptr(), rows, n)
        if key not in self.slots:
            if len(self.slots) >= self.MAX_SLOTS:
                self.slots.pop(next(iter(self.slots)))
            self.slots[key] = torch.empty(rows, 2, device=x.device)
        row_moments[(rows,)](x, self.slots[key], n, triton.next_power_of_2(n), num_warps=8)
        return self.slots[key]

    def forward(self, x):
        rows, n = x.shape
        moments = self.moments_for(x)
        probs = torch.empty_like(x)
        emit_probabilities[(rows, triton.cdiv(n, 1024))](x, moments, probs, n, 1024)
        return probs
