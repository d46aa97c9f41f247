"""Channels-last inverted residual.

The expansion writes into a zero-framed NHWC buffer. The depthwise sweep and the
squeeze gate touch only workspaces, so they replay from a CUDA graph. The gate is
folded into one projection matrix per image. The projection writes NCHW.
"""
import torch
import torch.nn as nn
import triton

import stages


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self.recorded = {}

    def record(self, x):
        n, c, h, w = x.shape
        e = self.expand.out_channels
        taps = self.depthwise.weight.detach().reshape(e, 9).t().contiguous()
        padded = x.new_zeros(n, h + 2, w + 2, e)
        hidden = x.new_empty(n, h, w, e)
        per_image = x.new_empty(n, c, e)
        pooled = x.new_empty(n, e, dtype=torch.float32)

        def middle():
            pooled.zero_()
            stages.depthwise_sweep[(triton.cdiv(h, 4), n)](padded, taps, self.depthwise.bias, hidden, pooled,
                                                           h, w, e, 4, num_warps=4)
            stages.gated_weights[(n,)](pooled, self.squeeze.weight, self.squeeze.bias, self.project.weight,
                                       per_image, 1.0 / (h * w), c, e, num_warps=8)

        middle()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            middle()
        self.recorded[x.shape] = (graph, padded, hidden, per_image, (taps, pooled))
        return self.recorded[x.shape]

    def forward(self, x):
        x = x.contiguous()
        graph, padded, hidden, per_image, _ = self.recorded.get(x.shape) or self.record(x)
        n, c, h, w = x.shape
        e = hidden.shape[-1]
        grid = (triton.cdiv(h * w, 64), n)
        stages.expand_to_padded[grid](x, self.expand.weight, self.expand.bias, padded, h, w, c, e, 64)
        graph.replay()
        out = torch.empty_like(x)
        stages.project_add[grid](hidden, per_image, self.project.bias, x, out, h * w, c, e, 64)
        return out
