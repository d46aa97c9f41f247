import torch
import torch.nn as nn


class ModelNew(nn.Module):
    """
    The clipped update in one fused launch.
    """

    def __init__(self, lr, beta1, beta2, weight_decay, max_norm, step):
        super().__init__()
        self.constants = dict(
            lr=float(lr),
            beta1=float(beta1),
            beta2=float(beta2),
            weight_decay=float(weight_decay),
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        self.clip = float(max_norm)
        self.step = float(step)
        self.scratch = {}

    def scratch_for(self, device):
        if device not in self.scratch:
            self.scratch[device] = torch.full((), self.step, dtype=torch.float32, device=device)
        return self.scratch[device]

    def forward(self, param, grad, m, v):
        assert param.shape == grad.shape == m.shape == v.shape
        weight, first, second = (t.contiguous().clone() for t in (param, m, v))
        step = self.scratch_for(param.device)

        shrink = (self.clip / (torch.linalg.vector_norm(grad) + 1e-6)).clamp(max=1.0)
        clipped = grad.contiguous() * shrink
        torch._fused_adamw_([weight], [clipped], [first], [second], [], [step], **self.constants)
        return weight, first, second
