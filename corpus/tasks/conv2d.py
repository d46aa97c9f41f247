import torch
import torch.nn.functional as F

CONTRACT = {
    "summary": "Inputs (x, weight). Return the 3 by 3 convolution (cross-correlation, as torch does it) "
    "with stride 1 and zero padding 1.",
    "dtype": "float32",
    "max_error": 0.003,
    "shapes": "x is contiguous (batch, channels, height, width) and weight (filters, channels, 3, 3), "
    "with up to 64 channels and filters, and any other sizes. The benchmark uses batch 16, 32"
    " channels, 64 by 64 pixels and 64 filters.",
    "values": "finite, up to 20 in size. The benchmark draws both from normals.",
    "tf32": True,
}
SHAPES = [(16, 32, 64, 64, 64), (2, 5, 19, 23, 7), (1, 1, 2, 3, 2)]
REHEARSAL_SHAPE = (1, 16, 8, 8, 16)


class Model(torch.nn.Module):
    def forward(self, x, weight):
        return F.conv2d(x, weight, padding=1)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    *image, filters = shape
    return [torch.randn(image), torch.randn(filters, image[1], 3, 3) / (9 * image[1]) ** 0.5]


def get_varied_inputs(shape=SHAPES[0]):
    *image, filters = shape
    return [3 * torch.randn(image) + 1, torch.randn(filters, image[1], 3, 3)]
