import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def gelu_rms_tail(pre, bias, gain, dest, width, WIDTH: tl.constexpr):
    offset = tl.program_id(0).to(tl.int64) * width
    f = tl.arange(0, WIDTH)
    real = f < width
    z = tl.load(pre + offset + f, real, 0.0) + tl.load(bias + f, real, 0.0)
    h = 0.5 * z * (1.0 + tl.erf(z * 0.7071067811865476))
    inv = 1.0 / tl.sqrt(tl.sum(h * h) / width + 1e-6)
    tl.store(dest + offset + f, h * inv * tl.load(gain + f, real, 0.0), real)


class _Binding:
    """Buffers tied to one activation tensor."""

    __slots__ = ("tag", "buffer")

    def __init__(self):
        self.tag = None
        self.buffer = None


class ModelNew(nn.Module):
    """cuBLAS for the projection; bias, GELU, RMS norm and gain in one Triton pass."""

    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.gain = nn.Parameter(torch.rand(out_features) + 0.5)
        self._bound = _Binding()

    def forward(self, x):
        rows, width = x.shape[0], self.linear.out_features
        bound = self._bound
        tag = (x.data_ptr(), x.device, rows)
        if bound.tag != tag:
            bound.tag, bound.buffer = tag, x.new_empty(rows, width)
        pre = torch.mm(x, self.linear.weight.t(), out=bound.buffer)
        dest = torch.empty_like(pre)
        gelu_rms_tail[(rows,)](pre, self.linear.bias, self.gain, dest, width,
                               WIDTH=triton.next_power_of_2(width), num_warps=8)
        return dest
