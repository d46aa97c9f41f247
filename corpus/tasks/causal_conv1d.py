import torch
import torch.nn.functional as F

CONTRACT = {
    "summary": "Inputs (x, weight, bias). Depthwise causal convolution: out[b, c, t] = bias[c] + sum "
    "over j of weight[c, j] * x[b, c, t - width + 1 + j], with x zero before the start.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (batch, channels, length) of any size, weight is (channels, width) with "
    "a width from 2 to 4, and bias is (channels,). The benchmark uses (8, 512, 2048) and "
    "width 4.",
    "values": "finite, up to 100 in size. The benchmark draws x and weight from normals and uses a bias"
    " of zeros.",
}
SHAPES = [(8, 512, 2048, 4), (2, 5, 1001, 3), (1, 3, 2, 4)]
REHEARSAL_SHAPE = (1, 4, 128, 4)


class Model(torch.nn.Module):
    def forward(self, x, weight, bias):
        width, length = weight.shape[1], x.shape[2]
        padded = F.pad(x, (width - 1, 0))
        return bias[:, None] + sum(weight[:, j, None] * padded[..., j : j + length] for j in range(width))


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    *signal, width = shape
    return [torch.randn(signal), torch.randn(signal[1], width) / 2, torch.zeros(signal[1])]


def get_varied_inputs(shape=SHAPES[0]):
    *signal, width = shape
    return [4 * torch.randn(signal) + 1, torch.randn(signal[1], width), torch.randn(signal[1])]
