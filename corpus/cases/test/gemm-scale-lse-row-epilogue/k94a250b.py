import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def row_lse(Product, Bias, Scale, Out, limit, N: tl.constexpr, BLOCK: tl.constexpr):
    # Last rows first: they are the likeliest to still be in L2.
    row = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64)
    col = tl.arange(0, BLOCK)
    mask = col < N
    y = tl.load(Product + row * N + col, mask, other=0.0)
    y = (y + tl.load(Bias + col, mask, other=0.0)) * tl.load(Scale + col, mask, other=0.0)
    y = tl.where(y > 0, y, 0.1 * y)
    y = tl.where(mask, tl.minimum(tl.maximum(y, -limit), limit), float("-inf"))
    top = tl.max(y, 0)
    tl.store(Out + row, top + tl.log(tl.sum(tl.exp(y - top), 0)))


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit

    @torch.no_grad()
    def forward(self, x):
        product = torch.mm(x, self.linear.weight.t())
        rows, n = product.shape
        out = product.new_empty(rows, 1)
        row_lse[(rows,)](
            product, self.linear.bias, self.scale, out, float(self.limit),
            N=n, BLOCK=triton.next_power_of_2(n), num_warps=8,
        )
        return out
