import torch
import torch.nn as nn

TOLERANCE = 1e-4
SHAPES = [(8388608,), (10007,)]
REHEARSAL_SHAPE = (100,)


class Model(nn.Module):
    """One step of AdamW after clipping the gradient's norm. Returns new parameters and moments; inputs stay
    as they are.
    """

    def __init__(self, lr, beta1, beta2, weight_decay, max_norm, step):
        super().__init__()
        self.lr, self.beta1, self.beta2 = lr, beta1, beta2
        self.weight_decay, self.max_norm, self.step = weight_decay, max_norm, step

    def forward(self, param, grad, m, v):
        grad = grad * (self.max_norm / (torch.linalg.vector_norm(grad) + 1e-6)).clamp(max=1.0)
        m = self.beta1 * m + (1 - self.beta1) * grad
        v = self.beta2 * v + (1 - self.beta2) * grad.square()
        update = m / (1 - self.beta1**self.step) / ((v / (1 - self.beta2**self.step)).sqrt() + 1e-8)
        return param * (1 - self.lr * self.weight_decay) - self.lr * update, m, v


def get_init_inputs():
    return [0.01, 0.9, 0.95, 0.1, 1000.0, 20]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape), torch.randn(shape), torch.randn(shape) * 0.3, torch.rand(shape) + 0.01]
