import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def swiglu(Gate, Up, size, BLOCK: tl.constexpr):
    # Last blocks first: they are the likeliest to still be in L2.
    at = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK + tl.arange(0, BLOCK)
    mask = at < size
    gate = tl.load(Gate + at, mask, other=0.0).to(tl.float32)
    up = tl.load(Up + at, mask, other=0.0).to(tl.float32)
    tl.store(Up + at, gate * tl.sigmoid(gate) * up, mask)


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps

    @torch.no_grad()
    def forward(self, x):
        rows = x.reshape(-1, x.shape[-1])
        h = F.rms_norm(rows, (x.shape[-1],), self.norm_weight, self.eps)
        gate = F.linear(h, self.gate.weight)
        up = F.linear(h, self.up.weight)
        size = up.numel()
        swiglu[(triton.cdiv(size, 2048),)](gate, up, size, BLOCK=2048, num_warps=4)
        return torch.addmm(rows, up, self.down.weight.t()).view(x.shape)
