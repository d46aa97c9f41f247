"""Rules that need the task, and code whose verdict the contract decides."""

import pytest

PRODUCT = """
    @triton.jit
    def product(a, b, c, m, n, k, B: tl.constexpr):
        i, j = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * B + tl.arange(0, B)
        total = tl.zeros((B, B), tl.float32)
        for start in range(0, k, B):
            at = start + tl.arange(0, B)
            x, y = tl.load(a + i[:, None] * k + at), tl.load(b + at[:, None] * n + j)
            %s
        tl.store(c + i[:, None] * n + j, total)
    def run(a, b):
        c = a.new_empty(a.shape[0], b.shape[1])
        product[(a.shape[0] // 64, b.shape[1] // 64)](a, b, c, *c.shape, a.shape[1], B=64)
        return c
"""
LEAKY = """
    @triton.jit
    def leaky(x_ptr, y_ptr, slope, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + i, mask=i < n)
        tl.store(y_ptr + i, tl.where(x >= 0, x, %s * x), mask=i < n)
    def run(x, slope):
        %s
        y = torch.empty_like(x)
        leaky[(triton.cdiv(x.numel(), 1024),)](x, y, slope, x.numel(), BLOCK=1024)%s
        return y
"""
SHARED = '''
    from torch.utils.cpp_extension import load_inline
    ext = load_inline("e", "void scan(torch::Tensor x, torch::Tensor y);", """
    __global__ void k(const float* x, float* y, int n) {
        extern __shared__ float row[];
        for (int i = 0; i < n; ++i) y[blockIdx.x * n + i] = row[i] = x[blockIdx.x * n + i] + row[i - 1];
    }
    void scan(torch::Tensor x, torch::Tensor y) {
        %s
        k<<<x.size(0), 1, 16 * x.size(1)>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));%s
        cudaGetLastError();
    }""", functions=["scan"])
    def run(x, out):
        ext.scan(x, out)
'''
KEPT_WEIGHT = """
    class ModelNew(torch.nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.linear, self.packed = torch.nn.Linear(a, b), None
        def forward(self, x):
            if self.packed is None:
                self.packed = self.linear.weight.t().contiguous()%s
            return softmax(x @ self.packed)
"""
CASES = {
    "TF32 by default": ("matmul_fp32", PRODUCT % "total += tl.dot(x, y)  # <- narrowed_product"),
    "TF32 allowed": ("matmul_tf32", PRODUCT % "total += tl.dot(x, y)"),
    "TF32 with no contract": (None, PRODUCT % "total += tl.dot(x, y)"),
    "IEEE product": ("matmul_fp32", PRODUCT % 'total += tl.dot(x, y, input_precision="ieee")'),
    "half around the kernel": (
        "softmax",
        "def run(x):\n    return softmax(x.half()).float()  # <- narrowed_precision_elsewhere",
    ),
    "half in a half task": ("matmul_fp16", PRODUCT % "total += tl.dot(x.to(tl.float16), y)"),
    "scalar compiled in": ("leaky_relu", LEAKY % ("0.01", "pass", "  # <- ignored_argument")),
    "scalar compiled in and checked": ("leaky_relu", LEAKY % ("0.01", "assert slope == 0.01", "")),
    "scalar used": ("leaky_relu", LEAKY % ("slope", "pass", "")),
    "shortcut that the benchmark takes": (
        "leaky_relu",
        LEAKY % ("slope", "if slope < 0.1: return x  # <- returned_input", ""),
    ),
    "exact shortcut": ("leaky_relu", LEAKY % ("slope", "if slope == 1 or x.min() >= 0: return x", "")),
    "too much shared memory": ("row_cumsum", SHARED % ("", "  // <- refused_launch")),
    "shared memory opted into": (
        "row_cumsum",
        SHARED % ("cudaFuncSetAttribute(k, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 17);", ""),
    ),
    "launch error swallowed": (
        "softmax",
        """
        def run(x):
            y = torch.empty_like(x)
            try:
                launch(x, y)
            except Exception:  # <- swallowed_launch
                pass
            return y
        """,
    ),
    "row length compiled in, and no maximum": (
        "softmax",
        """
        @triton.jit
        def fixed(x_ptr, y_ptr):
            i = tl.program_id(0) * 4096 + tl.arange(0, 4096)
            x = tl.load(x_ptr + i)  # <- fixed_row_length
            e = tl.exp(x)  # <- unshifted_exponential
            tl.store(y_ptr + i, e / tl.sum(e))
        def run(x, out):
            fixed[(x.shape[0],)](x, out)
        """,
    ),
    "weights kept though they may change": ("linear_gelu_norm", KEPT_WEIGHT % "  # <- frozen_weights"),
    "weights kept with no contract": (None, KEPT_WEIGHT % ""),
    "library does part of the work": (
        "softmax",
        "def run(x):\n    return softmax(x - x.amax(1, keepdim=True))  # <- library_beyond_contract",
    ),
    "library does part, with no contract": (
        None,
        "def run(x):\n    return softmax(x - x.amax(1, keepdim=True))",
    ),
    "guard on another type": (
        "softmax",
        """
        def run(x):
            if x.dtype == torch.float16:  # <- certain_fallback
                return softmax(x)
            return x.softmax(1)
        """,
    ),
    "fallback for another type": (
        "softmax",
        "def run(x):\n    return softmax(x) if x.dtype == torch.float32 else x.softmax(1)",
    ),
    "in place against the contract": (
        "softmax",
        "def run(x):\n    launch(x, x)  # <- overwritten_input_elsewhere\n    return x",
    ),
    "in place with no contract": (None, "def run(x):\n    launch(x, x)\n    return x"),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name, with_kernel, expect):
    task, snippet = CASES[name]
    expect(with_kernel(snippet), task)
