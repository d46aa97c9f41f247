import torch

CONTRACT = {
    "summary": "Input x. Return the inclusive prefix sum in which x[i] is added only if the count of "
    "positive values before position i is odd.",
    "dtype": "float32",
    "max_error": 1e-06,
    "shapes": "x is one-dimensional, with 1 to 150,000 elements. The benchmark uses 100,000.",
    "values": "whole numbers from -100 to 100, so that every sum is exact. The benchmark draws them "
    "from -10 to 10.",
}
SHAPES = [(100000,), (4099,), (700,)]
REHEARSAL_SHAPE = (1500,)


class Model(torch.nn.Module):
    def forward(self, x):
        positive = (x > 0).long()
        odd = (positive.cumsum(0) - positive) % 2
        return (x * odd).cumsum(0)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randint(-10, 11, shape).float()]


def get_varied_inputs(shape=SHAPES[0]):
    return [torch.randint(-30, 101, shape).float()]
