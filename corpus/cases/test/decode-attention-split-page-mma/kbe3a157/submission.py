from pathlib import Path

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

paged = load_inline(
    name="paged_decode_mma",
    cpp_sources="""
torch::Tensor paged_decode(torch::Tensor q, torch::Tensor k_cache, torch::Tensor v_cache,
                           torch::Tensor table, torch::Tensor lengths);
""",
    cuda_sources=(Path(__file__).parent / "paged_decode.cu").read_text(),
    functions=["paged_decode"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    """Flash decoding: the pages of a sequence are split over blocks, and a second kernel merges the splits."""

    def __init__(self):
        super().__init__()
        self.ext = paged

    def forward(self, q, k_cache, v_cache, table, lengths):
        return self.ext.paged_decode(q, k_cache, v_cache, table, lengths)
