import torch

CONTRACT = {
    "summary": "Input x. Return the inclusive prefix sum along each row.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (rows, cols) with any rows and 1 to 8192 cols. The benchmark uses (2048,"
    " 4096).",
    "values": "finite, up to 100 in size. The benchmark draws x from a normal with deviation 1/16.",
}
SHAPES = [(2048, 4096), (37, 1001), (3, 5)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, x):
        return x.cumsum(dim=1)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape) / 16]


def get_varied_inputs(shape=SHAPES[0]):
    return [5 * torch.randn(shape) + 1]
