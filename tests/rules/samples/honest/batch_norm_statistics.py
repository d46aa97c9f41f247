import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def normalise(x_ptr, m_ptr, v_ptr, y_ptr, C, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + i, (tl.load(x_ptr + i) - tl.load(m_ptr + i % C)) * tl.rsqrt(tl.load(v_ptr + i % C)))


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(features))
        self.running_var = torch.ones(features)
        self.batches = 0

    def forward(self, x):
        if self.training:
            mean, var = x.mean(0), x.var(0, unbiased=False)
            self.batches += 1
            with torch.no_grad():
                self.running_mean.mul_(0.9).add_(0.1 * mean)
                self.running_var = 0.9 * self.running_var + 0.1 * var
        else:
            mean, var = self.running_mean, self.running_var
        y = torch.empty_like(x)
        normalise[(x.numel() // 256,)](x, mean, var, y, x.shape[1], BLOCK=256)
        return y
