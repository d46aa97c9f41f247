import torch

CONTRACT = {
    "summary": "Inputs (x, max_norm). Scale down each row whose Euclidean norm exceeds max_norm to that "
    "norm, and leave the others as they are.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (rows, cols) with any rows and 1 to 8192 cols. The benchmark uses (4096,"
    " 2048).",
    "values": "finite x, up to 100 in size, and a max_norm above 0. The benchmark draws x from a normal"
    " with deviation 0.01 and uses max_norm 1.",
}
SHAPES = [(4096, 2048), (37, 1001), (3, 5)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, x, max_norm):
        norms = x.norm(dim=1, keepdim=True)
        return x * (max_norm / norms.clamp(min=max_norm))


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [0.01 * torch.randn(shape), 1.0]


def get_varied_inputs(shape=SHAPES[0]):
    return [torch.randn(shape) * torch.rand(shape[0], 1) ** 2, 0.1]
