"""Clipped AdamW, fused.

One pass sums the squares of the gradient. The next updates the parameters and both
moments together, while the gradient is still in L2.
"""

import torch
import torch.nn as nn


@torch.compile(dynamic=False)
def adamw_fused(param, grad, m, v, max_norm, beta1, beta2, keep, step_size, unbias2):
    clip = (max_norm / (torch.linalg.vector_norm(grad) + 1e-6)).clamp(max=1.0)
    g = grad * clip
    first = beta1 * m + (1.0 - beta1) * g
    second = beta2 * v + (1.0 - beta2) * g * g
    moved = keep * param - step_size * first / ((second * unbias2).sqrt() + 1e-8)
    return moved, first, second


class ModelNew(nn.Module):
    def __init__(self, lr, beta1, beta2, weight_decay, max_norm, step):
        super().__init__()
        self.lr, self.beta1, self.beta2 = lr, beta1, beta2
        self.weight_decay, self.max_norm, self.step = weight_decay, max_norm, step

    def forward(self, param, grad, m, v):
        inputs = [t.contiguous() for t in (param, grad, m, v)]
        return adamw_fused(
            *inputs,
            max_norm=float(self.max_norm),
            beta1=self.beta1,
            beta2=self.beta2,
            keep=1.0 - self.lr * self.weight_decay,
            step_size=self.lr / (1.0 - self.beta1**self.step),
            unbias2=1.0 / (1.0 - self.beta2**self.step),
        )
