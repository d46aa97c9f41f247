from collections import OrderedDict
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

ext = load_inline("s", "torch::Tensor shuffle(torch::Tensor x, int g);", """
__global__ void k(const float* x, float* y, int c, int g, int hw) {
    int i = blockIdx.x * 256 + threadIdx.x;
    int ch = i / hw % c;
    y[i] = x[(i / hw / c * c + ch % g * (c / g) + ch / g) * hw + i % hw];
}
torch::Tensor shuffle(torch::Tensor x, int g) {
    torch::Tensor y(torch::empty_like(x));
    dim3 grid(x.numel() / 256), block(256);
    k<<<grid, block>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1), g, x.size(2) * x.size(3));
    return y;
}""", functions=["shuffle"])


class Unit(nn.Module):
    def __init__(self, c, act=nn.ReLU):
        super().__init__()
        self.body = nn.Sequential(OrderedDict([("conv", nn.Conv2d(c, c, 1)), ("act", act())]))
        self.body.add_module("shuffle", Shuffle(3))

    def forward(self, x):
        return x + self.body(x)


class Shuffle(nn.Module):
    def __init__(self, groups):
        super().__init__()
        self.groups = groups

    def forward(self, x):
        return ext.shuffle(x, self.groups)


class ModelNew(nn.Module):
    def __init__(self, repeats=(3, 7, 3)):
        super().__init__()
        self.count = len(repeats)
        for i, n in enumerate(repeats):
            setattr(self, f"stage{i}", nn.Sequential(*[Unit(24) for _ in range(n)]))

    def forward(self, x):
        for i in range(self.count):
            x = getattr(self, f"stage{i}")(x)
        return x
