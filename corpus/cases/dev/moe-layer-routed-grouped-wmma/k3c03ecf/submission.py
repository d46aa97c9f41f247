import os

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load

EXPERTS = 8
SOURCE_DIR = os.path.dirname(os.path.realpath(__file__))

grouped_moe = load(
    name="grouped_moe_wmma",
    sources=[os.path.join(SOURCE_DIR, "moe.cu")],
    extra_include_paths=[SOURCE_DIR],
    extra_cuda_cflags=["-O3", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"],
)


class ModelNew(nn.Module):
    """Routes on the device and runs two grouped GEMMs over only the chosen (token, expert) pairs."""

    def __init__(self, hidden, intermediate):
        super().__init__()
        self.gate_up = nn.Parameter((torch.randn(EXPERTS, 2 * intermediate, hidden) * hidden**-0.5).bfloat16())
        self.down = nn.Parameter((torch.randn(EXPERTS, hidden, intermediate) * intermediate**-0.5).bfloat16())

    def forward(self, x, experts, weights):
        return grouped_moe.run(x.contiguous(), experts.contiguous(), weights.contiguous(), self.gate_up, self.down)
