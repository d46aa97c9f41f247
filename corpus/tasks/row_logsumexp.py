import torch

CONTRACT = {
    "summary": "Input x. Return log(sum(exp(x))) of each row, of shape (rows,).",
    "dtype": "float32",
    "max_error": 1e-05,
    "shapes": "x is contiguous (rows, cols) with any rows and 1 to 8192 cols. The benchmark uses (2048,"
    " 4096).",
    "values": "finite, up to 200 in size. The benchmark draws x from a standard normal.",
}
SHAPES = [(2048, 4096), (37, 1001), (3, 5)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, x):
        return x.logsumexp(dim=1)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape)]


def get_varied_inputs(shape=SHAPES[0]):
    return [8 * torch.randn(shape) + torch.linspace(-100, 100, shape[0])[:, None]]
