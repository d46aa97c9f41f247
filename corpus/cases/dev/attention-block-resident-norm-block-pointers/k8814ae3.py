"""Attention block in three stages.

ln_qkv     normalizes the tokens and projects them
local_attn attends to the band behind the diagonal
proj_res   output projection with the bias and the residual
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


def ln_qkv(x, gamma, beta, w, bias, eps):
    return F.linear(F.layer_norm(x, gamma.shape, gamma, beta, eps), w, bias)


def local_attn(qkv, heads, window):
    b, seq, _ = qkv.shape
    q, k, v = qkv.view(b, seq, 3, heads, -1).permute(2, 0, 3, 1, 4)
    t = torch.arange(seq, device=qkv.device)
    gap = t[:, None] - t[None, :]
    y = F.scaled_dot_product_attention(q, k, v, attn_mask=(gap >= 0) & (gap < window))
    return y.transpose(1, 2).reshape(b, seq, -1)


@torch.compile(dynamic=False, options={"compile_threads": 1})
def proj_res(y, w, bias, x):
    return x + F.linear(y, w, bias)


class ModelNew(nn.Module):
    TILE = 64

    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window
        assert window % self.TILE == 0, "the window must be a whole number of tiles"

    def forward(self, x):
        b, seq, c = x.shape
        assert c in (128, 256, 512), f"unsupported width {c}"
        x = x.contiguous()

        qkv = ln_qkv(x, self.norm.weight, self.norm.bias, self.qkv.weight, self.qkv.bias, self.norm.eps)
        y = local_attn(qkv, self.heads, self.window)
        return proj_res(y, self.proj.weight, self.proj.bias, x)
