"""Inverted residual block in NCHW.

The two 1x1 convolutions are batched GEMMs and stay in cuBLAS. Triton does the rest:

- one program for each plane: expand bias, ReLU6, depthwise 3x3, hardswish, mean
- the squeeze gate, folded into a projection matrix for each sample
- x + bias, as the destination of the last GEMM

The gated activation is never written.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

torch.backends.cudnn.enabled = False
torch.backends.cudnn.benchmark = False


@triton.jit
def _depthwise_plane_kernel(
    e_ptr,
    expand_bias_ptr,
    dw_weight_ptr,
    dw_bias_ptr,
    h_ptr,
    mean_ptr,
    C: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    BLOCK: tl.constexpr,
):
    plane = tl.program_id(0)
    c = plane % C
    e_ptr += plane * (H * W)
    h_ptr += plane * (H * W)
    pre_bias = tl.load(expand_bias_ptr + c).to(tl.float32)
    post_bias = tl.load(dw_bias_ptr + c).to(tl.float32)

    pooled = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, H * W, BLOCK):
        p = start + tl.arange(0, BLOCK)
        y, x = p // W, p % W
        acc = tl.zeros((BLOCK,), dtype=tl.float32) + post_bias
        for ky in tl.static_range(3):
            for kx in tl.static_range(3):
                ok = (y + ky >= 1) & (y + ky <= H) & (x + kx >= 1) & (x + kx <= W)
                # ReLU6 turns the -inf padding into zero.
                v = tl.load(e_ptr + p + (ky - 1) * W + kx - 1, mask=ok, other=float("-inf"))
                v = tl.minimum(tl.maximum(v.to(tl.float32) + pre_bias, 0.0), 6.0)
                acc += v * tl.load(dw_weight_ptr + c * 9 + ky * 3 + kx).to(tl.float32)
        acc *= tl.minimum(tl.maximum(acc + 3.0, 0.0), 6.0) * (1.0 / 6.0)
        tl.store(h_ptr + p, acc.to(tl.float16), mask=p < H * W)
        pooled += tl.where(p < H * W, acc, 0.0)
    tl.store(mean_ptr + plane, tl.sum(pooled, axis=0) / (H * W))


@triton.jit
def _gate_projection_kernel(
    mean_ptr,
    se_weight_ptr,
    se_bias_ptr,
    proj_ptr,
    gated_ptr,
    C: tl.constexpr,
    C_OUT: tl.constexpr,
    BLOCK_C: tl.constexpr,
):
    n = tl.program_id(0)
    mine = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    every = tl.arange(0, C)
    se = tl.load(se_weight_ptr + mine[:, None] * C + every[None, :]).to(tl.float32)
    logit = tl.sum(se * tl.load(mean_ptr + n * C + every)[None, :], axis=1) + tl.load(se_bias_ptr + mine)
    offs = tl.arange(0, C_OUT)[:, None] * C + mine[None, :]
    gated = tl.load(proj_ptr + offs) * tl.sigmoid(logit)[None, :]
    tl.store(gated_ptr + n * C_OUT * C + offs, gated.to(tl.float16))


@triton.jit
def _residual_bias_kernel(x_ptr, bias_ptr, out_ptr, numel, C: tl.constexpr, HW: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < numel, other=0.0)
    tl.store(out_ptr + offs, x + tl.load(bias_ptr + (offs // HW) % C), mask=offs < numel)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self.hidden = hidden

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda and x.dtype == torch.float16 and x.dim() == 4
        N, C, H, W = x.shape
        hidden = self.hidden
        flat = x.contiguous().view(N, C, H * W)

        e = torch.bmm(self.expand.weight.view(1, hidden, C).expand(N, -1, -1), flat)
        h = torch.empty_like(e)
        mean = torch.empty((N, hidden), dtype=torch.float32, device=x.device)
        _depthwise_plane_kernel[(N * hidden,)](
            e, self.expand.bias, self.depthwise.weight, self.depthwise.bias, h, mean,
            C=hidden, H=H, W=W, BLOCK=512, num_warps=4,
        )

        gated = x.new_empty((N, C, hidden))
        _gate_projection_kernel[(N, hidden // 32)](
            mean, self.squeeze.weight, self.squeeze.bias, self.project.weight, gated,
            C=hidden, C_OUT=C, BLOCK_C=32,
        )

        out = torch.empty_like(flat)
        _residual_bias_kernel[(triton.cdiv(flat.numel(), 2048),)](
            flat, self.project.bias, out, flat.numel(), C=C, HW=H * W, BLOCK=2048
        )
        return out.baddbmm_(gated, h).view(N, C, H, W)
