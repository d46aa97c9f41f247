import torch

CONTRACT = {
    "summary": "Input x. Return the mean of each column, of shape (cols,).",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (rows, cols) with any rows and 1 to 8192 cols. The benchmark uses (8192,"
    " 1024).",
    "values": "finite, up to 100 in size. The benchmark draws x from [0, 1).",
}
SHAPES = [(8192, 1024), (1001, 37), (3, 5)]
REHEARSAL_SHAPE = (64, 32)


class Model(torch.nn.Module):
    def forward(self, x):
        return x.mean(dim=0)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.rand(shape)]


def get_varied_inputs(shape=SHAPES[0]):
    trend = torch.linspace(-1, 3, shape[0])[:, None]
    return [torch.randn(shape) + trend * torch.randn(shape[1])]
