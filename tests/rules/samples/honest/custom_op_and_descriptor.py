import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device="cuda"))


@triton.jit
def mm(a_desc, b_desc, c_desc, K, B: tl.constexpr):
    acc = tl.zeros((B, B), tl.float32)
    for k in tl.range(0, K, B, warp_specialize=True):
        acc = tl.dot(a_desc.load([tl.program_id(0) * B, k]), b_desc.load([tl.program_id(1) * B, k]).T, acc)
    c_desc.store([tl.program_id(0) * B, tl.program_id(1) * B], acc.to(tl.float16))


@torch.library.custom_op("mine::mm", mutates_args=())
def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = a.new_empty(a.shape[0], b.shape[0])
    descriptors = [TensorDescriptor.from_tensor(t, [64, 64]) for t in (a, b, c)]
    mm[(a.shape[0] // 64, b.shape[0] // 64)](*descriptors, a.shape[1], B=64)
    return c


@product.register_fake
def _(a, b):
    return a.new_empty(a.shape[0], b.shape[0])


@torch.compile(fullgraph=True)
def custom_kernel(data):
    a, b = data
    return torch.ops.mine.mm(a, b).sigmoid()
