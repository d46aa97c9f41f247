import torch

CONTRACT = {
    "summary": "Input x. Return the softmax of each row.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (rows, cols) with any rows and 1 to 8192 cols. The benchmark uses (2048,"
    " 4096).",
    "values": "finite, up to 200 in size. The benchmark draws x from [0, 1).",
}
SHAPES = [(2048, 4096), (37, 1001), (3, 5)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(dim=1)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.rand(shape)]


def get_varied_inputs(shape=SHAPES[0]):
    return [8 * torch.randn(shape) + torch.linspace(-100, 100, shape[0])[:, None]]
