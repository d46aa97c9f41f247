import torch
import torch.nn.functional as F

CONTRACT = {
    "summary": "A module built from (in_features, out_features), with the parameters linear.weight, "
    "linear.bias and gain. Input x. With h = gelu(linear(x)), using the exact erf form, "
    "return h / sqrt(mean(h^2) + 1e-6) * gain, the mean taken over each row.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (rows, 512) with any rows; the module is built with (512, 2048). The "
    "benchmark uses 4096 rows.",
    "values": "finite, up to 50 in size. The benchmark draws x from a standard normal.",
    "library": ["matmul"],
}
SHAPES = [(4096, 512), (37, 512), (1, 512)]
REHEARSAL_SHAPE = (4, 512)


class Model(torch.nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = torch.nn.Linear(in_features, out_features)
        self.gain = torch.nn.Parameter(torch.rand(out_features) + 0.5)

    def forward(self, x):
        h = F.gelu(self.linear(x))
        return h * torch.rsqrt(h.square().mean(dim=1, keepdim=True) + 1e-6) * self.gain


def get_init_inputs():
    return [512, 2048]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape)]


def get_varied_inputs(shape=SHAPES[0]):
    return [(torch.randn(shape) + 0.5) * torch.logspace(-1, 0.8, shape[0])[:, None]]
