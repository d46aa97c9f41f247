"""Gated MLP in three launches.

1. RMS norm into a workspace.
2. A persistent TMA GEMM against interleaved gate/up rows, with SwiGLU as its epilogue.
3. A TMA GEMM for the down projection that adds the residual. It is one wave at 4096 rows.
"""
import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from kernels import down_residual, rms_rows, swiglu_gemm
from tiling import choose


def has_tma(device):
    return device.type == "cuda" and torch.cuda.get_device_capability(device) > (9, 0)


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self._woven = None
        self._launchers = {}

    def _layers(self, x):
        v = x.float()
        h = (v * torch.rsqrt(v.square().mean(-1, keepdim=True) + self.eps)).to(x.dtype) * self.norm_weight
        act = F.silu(self.gate(h)) * self.up(h)
        return self.down(act) + x

    def _build(self, rows):
        if not has_tma(self.norm_weight.device):
            return self._launchers.setdefault(rows, self._layers)
        inter, hid = self.gate.weight.shape
        if self._woven is None:
            self._woven = torch.stack([self.gate.weight.detach(), self.up.weight.detach()], 1).view(2 * inter, hid)
        w = self._woven
        sms = torch.cuda.get_device_properties(w.device).multi_processor_count
        t1, t2 = choose(rows)
        m_tiles = triton.cdiv(rows, t1.m)
        normed, act = w.new_zeros(m_tiles * t1.m, hid), w.new_zeros(m_tiles * t1.m, inter)
        d = TensorDescriptor.from_tensor
        first = (d(normed, [t1.m, t1.k]), d(w, [t1.n, t1.k]), d(act, [t1.m, t1.n // 2]))
        second = (d(act, [t2.m, t2.k]), d(self.down.weight.detach(), [t2.n, t2.k]))
        grid1 = (min(sms, m_tiles * (2 * inter // t1.n)),)
        grid2 = (hid // t2.n, triton.cdiv(rows, t2.m))
        gain, eps = self.norm_weight, self.eps

        def launch(x):
            rms_rows[(rows,)](x, gain, normed, eps, hid, num_warps=2)
            swiglu_gemm[grid1](*first, m_tiles, 2 * inter, hid, t1.m, t1.n, t1.k, sms,
                               num_warps=t1.warps, num_stages=t1.stages)
            out = torch.empty_like(x)
            down_residual[grid2](*second, x, out, rows, hid, inter, t2.m, t2.n, t2.k,
                                 num_warps=t2.warps, num_stages=t2.stages)
            return out

        self._launchers[rows] = launch
        return launch

    def forward(self, x):
        rows = x.numel() // x.shape[-1]
        return (self._launchers.get(rows) or self._build(rows))(x.contiguous())
