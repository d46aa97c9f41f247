import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def relu6(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + i, tl.minimum(tl.maximum(tl.load(x_ptr + i, mask=i < n), 0.0), 6.0), mask=i < n)


class Function6(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(ctx, x):
        y = torch.empty_like(x)
        relu6[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel(), BLOCK=1024)
        ctx.save_for_backward(y)
        return y


class FastReLU6(nn.Module):
    def forward(self, x):
        return Function6.apply(x)


def convert(module):
    for name, child in module.named_children():
        if isinstance(child, nn.ReLU6):
            setattr(module, name, FastReLU6())
        else:
            convert(child)


class ModelNew(nn.Module):
    def __init__(self, classes=1000):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU6(inplace=True))
        convert(self.features)

    def forward(self, x):
        return self.features(x).mean((2, 3))
