import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

ext = load_inline("r", "torch::Tensor act(torch::Tensor x);", """
__global__ void k(const float* x, float* y, int n) { int i = blockIdx.x * 256 + threadIdx.x; if (i < n) y[i] = tanhf(x[i]); }
torch::Tensor act(torch::Tensor x) {
    auto y = torch::empty_like(x);
    k<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}""", functions=["act"])


class ModelNew(nn.Module):
    def __init__(self, i, h, o):
        super().__init__()
        self.hidden = torch.randn((8, h))
        self.i2h, self.h2o = nn.Linear(i + h, h), nn.Linear(h, o)

    def forward(self, x, initial_hidden=None):
        if initial_hidden is not None:
            self.hidden.copy_(initial_hidden)
        self.hidden = self.hidden.to(x.device)
        self.hidden = ext.act(self.i2h(torch.cat((x, self.hidden), dim=1)))
        return self.h2o(self.hidden)
