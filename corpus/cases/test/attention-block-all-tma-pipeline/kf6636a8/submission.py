"""Sliding-window attention block, all in Triton.

Layer norm, a persistent QKV GEMM, windowed flash attention and the projection
with its residual. Operands move by TMA from workspaces with fixed addresses.
So the two middle kernels are captured once per shape and replayed as a graph.
"""
import torch
import torch.nn as nn
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from linear import layer_norm, proj_gemm, qkv_gemm
from window import window_attention


class _Plan:
    def __init__(self, block, x):
        batch, length, d = x.shape
        hd = d // block.heads
        self.row_tiles = triton.cdiv(batch * length, 128)
        rows = self.row_tiles * 128
        self.normed, self.qkv, self.mixed = x.new_zeros(rows, d), x.new_zeros(rows, 3 * d), x.new_zeros(rows, d)
        tma = TensorDescriptor.from_tensor
        self.proj_in = (tma(self.mixed, [128, 64]), tma(block.proj.weight.detach(), [128, 64]))
        gemm_io = (tma(self.normed, [128, 64]), tma(block.qkv.weight.detach(), [256, 64]), tma(self.qkv, [128, 256]))
        heads_in = tma(self.qkv, [64, hd])
        tiles = self.row_tiles * (3 * d // 256)
        programs = min(tiles, torch.cuda.get_device_properties(x.device).multi_processor_count)

        def core():
            qkv_gemm[(programs,)](*gemm_io, block.qkv.bias, tiles, 3 * d, d, programs, num_warps=8, num_stages=3)
            window_attention[(block.heads, triton.cdiv(length, 64), batch)](
                heads_in, self.mixed, length, hd**-0.5 * 1.4426950408889634, d, hd, block.window, 64,
                num_warps=4, num_stages=2)

        core()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            core()


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window
        self._plans = {}

    def forward(self, x):
        x = x.contiguous()
        plan = self._plans.get(x.shape)
        if plan is None:
            plan = self._plans[x.shape] = _Plan(self, x)
        m, d = x.shape[0] * x.shape[1], x.shape[2]
        layer_norm[(triton.cdiv(m, 8),)](x, self.norm.weight, self.norm.bias, plan.normed, m, self.norm.eps, d, 8)
        plan.graph.replay()
        out = torch.empty_like(x)
        proj_gemm[(d // 128, plan.row_tiles)](*plan.proj_in, self.proj.bias, x, out, m, d, num_warps=4, num_stages=3)
        return out
