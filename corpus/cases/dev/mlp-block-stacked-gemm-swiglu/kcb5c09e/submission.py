import os

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load

_here = os.path.dirname(os.path.abspath(__file__))

ffn = load(
    name="stacked_ffn",
    sources=[os.path.join(_here, "ffn.cu")],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
    verbose=False,
)


class ModelNew(nn.Module):
    """RMS norm kernel -> one GEMM for gate and up -> SwiGLU kernel -> down GEMM onto the residual."""

    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self.ext = ffn
        self.stacked = None

    def forward(self, x):
        if self.stacked is None:
            self.stacked = torch.cat([self.gate.weight.detach(), self.up.weight.detach()])
        return self.ext.forward(x, self.norm_weight, self.stacked, self.down.weight, self.eps)
