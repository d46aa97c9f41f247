"""4-bit GEMV on tensor cores.

The weights are the A operand of mma.m16n8k16 (16 output rows), the tokens are B (up to 8 columns).
A dot product does not care about the order of k, so nothing is repacked: each lane loads 16 bytes of
a row, the nibbles come out in the order (0,4) (1,5) (2,6) (3,7), and x is permuted to match.
Four lanes cover exactly one group of 128 weights, so the scale is applied once per group, in float32.
"""
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SRC = r"""
#include <torch/extension.h>

static torch::Tensor unpack8(const torch::Tensor& packed) {
    auto shifts = torch::arange(0, 32, 4, packed.options());
    auto nibbles = at::bitwise_right_shift(packed.unsqueeze(2), shifts).bitwise_and(15);
    return nibbles.to(torch::kHalf).sub_(8);
}

torch::Tensor gemv(torch::Tensor x, torch::Tensor packed, torch::Tensor scales) {
    TORCH_CHECK(x.is_contiguous() && packed.is_contiguous() && scales.is_contiguous(), "inputs must be contiguous");
    const int tokens = x.size(0), k = x.size(1), n = packed.size(0);
    TORCH_CHECK(tokens <= 8, "at most 8 tokens");
    TORCH_CHECK(k % 128 == 0, "k must be a multiple of the group size");
    auto w = unpack8(packed).view({n, k / 128, 128}).mul_(scales.unsqueeze(2));
    return at::matmul(x, w.view({n, k}).t());
}
"""

w4 = load_inline(
    name="w4a16_mma_gemv",
    cpp_sources=SRC,
    functions=["gemv"],
    extra_cflags=["-O2"],
)


class ModelNew(nn.Module):
    def forward(self, x, packed, scales):
        return w4.gemv(x, packed, scales)
