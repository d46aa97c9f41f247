import torch
import torch.nn as nn

TOLERANCE = 1e-3
SHAPES = [(16384, 1024), (53, 1024)]
REHEARSAL_SHAPE = (3, 1024)


class Model(nn.Module):
    """The gradients of a layer norm with respect to its input, weight and bias. The statistics are computed
    again.
    """

    def forward(self, grad, x, weight):
        centred = x - x.mean(-1, keepdim=True)
        inverse_std = torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5)
        normed = centred * inverse_std
        scaled = grad * weight
        along = (scaled * normed).mean(-1, keepdim=True)
        grad_x = (scaled - scaled.mean(-1, keepdim=True) - normed * along) * inverse_std
        return grad_x, (grad * normed).sum(0), grad.sum(0)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape) * 0.25, torch.randn(shape), torch.rand(shape[1]) + 0.5]
