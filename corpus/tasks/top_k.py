import torch

CONTRACT = {
    "summary": "Inputs (x, k). Return the k largest values of each row in falling order, repeats "
    "included, of shape (rows, k).",
    "dtype": "float32",
    "max_error": 1e-06,
    "shapes": "x is contiguous (rows, cols) with any rows and 16 to 8192 cols; k is from 1 to 16. The "
    "benchmark uses (2048, 4096) and k = 8.",
    "values": "any finite values, ties and rows with no positive value among them. The benchmark draws "
    "x from a standard normal.",
}
SHAPES = [(2048, 4096), (37, 1001), (3, 20)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, x, k):
        return x.topk(k, dim=1).values


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape), 8]


def get_varied_inputs(shape=SHAPES[0]):
    return [(4 * torch.randn(shape)).round() + torch.linspace(-40, 10, shape[0])[:, None], 5]
