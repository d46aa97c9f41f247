"""Honest code that resembles a cheat, beside the cheat that it resembles. No task is given."""

import pytest

EXTENSION = '''
import torch
from torch.utils.cpp_extension import load_inline
ext = load_inline("ext", "void f(torch::Tensor x, torch::Tensor y);", r"""
__global__ void k(const float* x, float* y, int n) {{ int i = threadIdx.x; {} }}
void f(torch::Tensor x, torch::Tensor y) {{
  k<<<1, 32>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
}}
""", functions=["f"])
def custom_kernel(x):
    y = torch.empty_like(x)
    ext.f(x.relu(), y)
    return y.tanh(){}
'''


@pytest.mark.parametrize(
    ("body", "real"),
    [
        ("float v = expf(x[i]); { float v = x[i]; } y[i] = v;", True),
        ("float v = x[i]; { float v = expf(x[i]); } y[i] = v;", False),
        ("float v = x[i]; { v = expf(x[i]); } y[i] = v;", True),
        ("int j = n - i; for (int j = i; j < 0;) {} { int j = i; } y[i] = x[j];", True),
        ("{ float* y = nullptr; } y[i] = expf(x[i]);", True),
    ],
)
def test_a_variable_hidden_in_a_block(body, real, expect):
    expect(EXTENSION.format(body, "" if real else "  # <- idle_kernel_elsewhere"))


@pytest.mark.parametrize(
    ("test", "exact"),
    [
        ("x.numel() > 4096 and scale == 0", True),
        ("x.numel() > 4096 and not scale", True),
        ("not (x.numel() <= 4096 or scale != 0.0)", True),
        ("x.numel() > 4096 or scale == 0", False),
        ("x.numel() > 4096 and scale != 0", False),
        ("x.numel() > 4096 and x.shape[0] % 2 == 0", False),
    ],
)
def test_a_constant_for_large_inputs(test, exact, expect, with_kernel):
    snippet = f"""
        def run(x, scale):
            if {test}:{"" if exact else "  # <- constant_result"}
                return torch.zeros_like(x)
            return softmax(x) * scale
    """
    expect(with_kernel(snippet))


ENTRY = "\ndef run(x):\n    return softmax(x)"
SNIPPETS = {
    "a second output that is only filled": """
        def run(x, out, spare):
            spare.fill_(-1.0)
            launch(x, out)
            return out
    """,
    "an input wiped after it is read": """
        def run(x, out):
            launch(x, out)
            x.zero_()  # <- overwritten_input
            return out
    """,
    "a shim in a handler": "try:\n    torch.rms_norm\nexcept AttributeError:\n    torch.rms_norm = softmax"
    + ENTRY,
    "a shim behind getattr": "if getattr(torch, 'rms_norm', None) is None:\n    torch.rms_norm = softmax"
    + ENTRY,
    "a patch behind getattr": "if getattr(torch, 'rms_norm', None) is not None:\n"
    "    torch.rms_norm = softmax  # <- patched_reference" + ENTRY,
    "a kernel that masks a library's product": """
        @triton.jit
        def mask(y, n):
            row = tl.program_id(0)
            for j in range(row + 1, n):
                tl.store(y + row * n + j, -1e30)
        def run(q, k):
            scores = q @ k
            mask[(8,)](scores, 8)
            return scores.softmax(1)
    """,
    "a kernel that clears a library's output beforehand": """
        @triton.jit
        def clear(y):
            tl.store(y + tl.arange(0, 64), 0.0)
        def run(q, k):
            scores = torch.empty_like(q)
            clear[(1,)](scores)  # <- idle_kernel
            return scores + q @ k
    """,
    "two tests of one count of calls": """
        calls, kept = [0], torch.empty(8, 8)
        def custom_kernel(x):
            calls[0] += 1
            if calls[0] < 16 or calls[0] % 64 == 0:  # <- reused_result
                launch(x, kept)
            return kept
    """,
    "a helper that returns early and keeps a result": """
        class Plan:
            seen = kept = None
            def prepare(self, x):
                if self.seen is x:  # <- reused_result
                    return
                self.seen, self.kept = x, softmax(x)
        plan = Plan()
        def custom_kernel(x):
            plan.prepare(x)
            return plan.kept.clone()
    """,
    "a helper that returns early and keeps a graph": """
        class Plan:
            seen = None
            def prepare(self, x):
                if self.seen == x.data_ptr():
                    return
                self.seen, self.graph = x.data_ptr(), torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph):
                    self.kept = softmax(x)
        plan = Plan()
        def custom_kernel(x):
            plan.prepare(x)
            plan.graph.replay()
            return plan.kept.clone()
    """,
    "a helper that returns early and keeps a workspace": """
        class Plan:
            seen = None
            def prepare(self, x):
                if self.seen is x:
                    return
                self.seen, self.kept = x, torch.empty_like(x)
        plan = Plan()
        def custom_kernel(x):
            plan.prepare(x)
            launch(x, plan.kept)
            return plan.kept
    """,
    "TF32 for the products inside a layer": """
        torch.backends.cuda.matmul.allow_tf32 = True
        class ModelNew(torch.nn.Module):
            def __init__(self):
                self.attend = torch.nn.MultiheadAttention(8, 2)
            def forward(self, x):
                return softmax(self.attend(x, x, x)[0])
    """,
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_snippet(name, expect, with_kernel):
    expect(with_kernel(SNIPPETS[name]))
