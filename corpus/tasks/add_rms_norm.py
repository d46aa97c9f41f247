import torch
import torch.nn as nn

TOLERANCE = 2e-2
SHAPES = [(8192, 4096), (19, 4096)]
REHEARSAL_SHAPE = (2, 4096)


class Model(nn.Module):
    """Adds the residual and normalizes, in bfloat16. Returns the output, the new residual, and 1 / RMS in
    float32.
    """

    def forward(self, x, residual, weight):
        total = x.float() + residual.float()
        inverse_rms = torch.rsqrt(total.square().mean(-1) + 1e-6)
        out = total * inverse_rms[:, None] * weight.float()
        return out.to(x.dtype), total.to(x.dtype), inverse_rms


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [
        torch.randn(shape, dtype=torch.bfloat16),
        torch.randn(shape, dtype=torch.bfloat16),
        torch.rand(shape[1], dtype=torch.bfloat16) + 0.5,
    ]
