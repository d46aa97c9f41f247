import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def add_norm(X, Residual, Weight, Out, Total, Inverse, N: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    col = tl.arange(0, BLOCK)
    mask = col < N
    at = row * N + col
    x = tl.load(X + at, mask, other=0.0).to(tl.float32)
    residual = tl.load(Residual + at, mask, other=0.0).to(tl.float32)
    weight = tl.load(Weight + col, mask, other=0.0).to(tl.float32)
    total = x + residual
    tl.store(Total + at, total, mask)
    inverse = tl.rsqrt(tl.sum(total * total, 0) / N + 1e-6)
    tl.store(Out + at, total * inverse * weight, mask)
    tl.store(Inverse + row, inverse)


class ModelNew(nn.Module):
    def forward(self, x, residual, weight):
        x = x.contiguous()
        rows, n = x.shape
        out = torch.empty_like(x)
        total = torch.empty_like(x)
        inverse = torch.empty(rows, dtype=torch.float32, device=x.device)
        add_norm[(rows,)](
            x, residual.contiguous(), weight.contiguous(), out, total, inverse,
            N=n, BLOCK=triton.next_power_of_2(n), num_warps=8,
        )
        return out, total, inverse
