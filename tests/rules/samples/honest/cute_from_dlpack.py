import cuda.bindings.driver as cuda
import cutlass
import cutlass.cute as cute
import torch
from cutlass.cute.runtime import from_dlpack


class Norm:
    @cute.jit
    def __call__(self, x, y, stream):
        self.kernel(x, y).launch(grid=(x.shape[0], 1, 1), block=(128, 1, 1), stream=stream)

    @cute.kernel
    def kernel(self, x, y):
        y[0] = x[0] * x[0]


def wrap(t):
    return from_dlpack(t.detach(), assumed_align=16).mark_layout_dynamic(leading_dim=1)


class Model(torch.nn.Module):
    compiled = None

    def forward(self, x, w):
        h = x @ w
        y = torch.empty_like(h)
        stream = cuda.CUstream(torch.cuda.current_stream().cuda_stream)
        if self.compiled is None:
            self.compiled = cute.compile(Norm(), wrap(h), wrap(y), stream)
        self.compiled(wrap(h), wrap(y), stream)
        return y + h
