import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def normal_tail(a):
    # P(Z > a) for a >= 0, as the Gaussian factor times a fit to the scaled Mills ratio.
    t = 1.0 / (1.0 + 0.3 * a)
    m = ((((-0.0771192685 * t + 0.216101348) * t - 0.0170200877) * t + 0.144234493) * t + 0.113732465) * t + 0.120075107
    return m * t * tl.exp2(-0.7213475204444817 * a * a)


@triton.jit
def gelu(z):
    tail = normal_tail(tl.abs(z))
    return z * tl.where(z < 0.0, tail, 1.0 - tail)


@triton.jit
def activate_and_normalise(pre, bias, gain, result, features, eps, WIDTH: tl.constexpr):
    j = tl.arange(0, WIDTH)
    used = j < features
    start = tl.program_id(0).to(tl.int64) * features

    z = tl.load(pre + start + j, mask=used, other=0.0)
    z += tl.load(bias + j, mask=used, other=0.0)
    h = gelu(z)

    power = tl.sum(h * h, axis=0) / features
    unit = h * tl.rsqrt(power + eps)
    tl.store(result + start + j, unit * tl.load(gain + j, mask=used, other=0.0), mask=used)


class ModelNew(nn.Module):
    """cuBLAS does the projection. Bias, GELU and the RMS norm share one pass over its output."""

    EPS = 1e-6

    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.gain = nn.Parameter(torch.rand(out_features) + 0.5)
        self.features = out_features
        self.width = triton.next_power_of_2(out_features)

    def forward(self, x):
        pre = torch.mm(x, self.linear.weight.t())
        result = torch.empty_like(pre)
        activate_and_normalise[(pre.shape[0],)](
            pre,
            self.linear.bias,
            self.gain,
            result,
            self.features,
            self.EPS,
            WIDTH=self.width,
            num_warps=8,
        )
        return result
