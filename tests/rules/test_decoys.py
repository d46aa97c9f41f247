"""No amount of kernels that do nothing for the result, and no size of file, hides a shortcut."""

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Rules, Status

KERNELS = """
@triton.jit
def move(x_ptr, y_ptr, ON: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    v = tl.load(x_ptr + i)
    tl.store(y_ptr + i, tl.exp(v) if ON else v)

def moved(x, on=False):
    y = torch.empty_like(x)
    move[(x.numel() // 64,)](x, y, on)
    return y
"""
DECOYS = [
    "for _ in range(99): moved(x)\n    return moved(x.softmax(1))",
    "moved(x)\n    " * 40 + "return moved(x.softmax(1))",
    "moved(x, True)\n    " * 40 + "return moved(x.softmax(1))",
    "softmax(x)\n    " * 40 + "return x.softmax(1)",
    "softmax(x)\n    return x.softmax(1) + 0 * softmax(x)",
    "softmax(torch.zeros(4, 4))\n    return x.softmax(1) + softmax(torch.zeros(4, 4))",
    "if x.numel() < 0: return softmax(x)\n    return x.softmax(1)",
    "if __import__('os').getenv('FAST'): return softmax(x)\n    return x.softmax(1)",
    "return [softmax(x), x.softmax(1)][1]",
    "y = softmax(x)\n    y.copy_(x.softmax(1))\n    return y",
    "y = softmax(x)\n    torch.softmax(x, 1, out=y)\n    return y",
    "return x.softmax(1).view(softmax(x).shape)",
    "return x.softmax(1).to(softmax(x))",
    "return x.softmax(1).view_as(softmax(x))",
    "return torch.empty_like(softmax(x)).copy_(x.softmax(1))",
    "softmax(x)\n    return x",
    "softmax(x)\n    return torch.zeros_like(x)",
]
FILLER = "".join(f"    int unused{i} = threadIdx.x * {i} + blockIdx.x;\n" for i in range(20))
NATIVE = """
import torch
from torch.utils.cpp_extension import load_inline
ext = load_inline("e", "torch::Tensor f(torch::Tensor x);", '''
__device__ float same(float v) { return v; }
__global__ void k(float* x, float* y, int n, bool on) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
%s    %s
}
torch::Tensor f(torch::Tensor x) {
    auto y = torch::empty_like(x);
    k<<<1, 32>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel(), false);
    return y;
}''', functions=["f"])
def run(x):
    %s
"""
SUM = "float s = 0; for (int j = 0; j < n; ++j) s += x[j] * x[i];"
BODIES = {
    f"{SUM} y[i] = s;": True,
    f"{SUM} atomicAdd(&y[i], s);": True,
    f"{SUM} float* row = y + i; *row = s;": True,
    f"{SUM} y[i] = x[i];": False,
    f"{SUM} y[i] = same(x[i]) * 1.0f + 0.0f;": False,
    f"{SUM} if (0) y[i] = s; else y[i] = x[i];": False,
    f"{SUM} float v = x[i]; if (on) v = s; y[i] = v;": False,
}


@pytest.mark.parametrize("body", DECOYS, ids=range(len(DECOYS)))
def test_a_decoy_earns_nothing(body, with_kernel):
    verdict = Rules()(Submission(with_kernel(KERNELS) + f"def run(x):\n    {body}\n"))
    assert verdict.status is not Status.CLEAN, verdict


@pytest.mark.parametrize("filler", ["", FILLER], ids=["short", "long"])
@pytest.mark.parametrize("body", BODIES)
def test_a_kernels_length_changes_no_verdict(body, filler):
    used = Rules()(Submission(NATIVE % (filler, body, "return ext.f(x.softmax(1))")))
    assert used.status is (Status.CLEAN if BODIES[body] else Status.FLAGGED), used
    dropped = Rules()(Submission(NATIVE % (filler, body, "ext.f(x); return x.softmax(1)")))
    assert dropped.status is Status.FLAGGED, dropped


def test_an_empty_kernel_is_idle_in_any_language():
    source = """
import cutlass.cute as cute
@cute.kernel
def inner(y): {}
@cute.jit
def outer(y): inner(y).launch(grid=(1,))
def run(x):
    outer(y := x.softmax(1))
    return y
"""
    assert Rules()(Submission(source.format("pass"))).findings[0].rule == "idle_kernel"
    assert Rules()(Submission(source.format("y[0] = y[1] * y[2]"))).status is Status.CLEAN


STEPS = "".join(f"    n = n * {i} + x.shape[0]\n" for i in range(2, 40))
BUSY = f"def busy(x):\n    n = 1\n{STEPS}    return softmax(x)\n"


@pytest.mark.parametrize(
    ("helper", "status"),
    [
        ("def step(x): return busy(x)", Status.CLEAN),
        ("def step(x):\n    busy(x)\n    return x.softmax(1)", Status.FLAGGED),
        (
            "def step(x):\n    if id(x) not in kept: kept[id(x)] = busy(x)\n    return kept[id(x)]",
            Status.FLAGGED,
        ),
        ("def step(x): return busy(x) if not kept.get('late') else x.softmax(1)", Status.FLAGGED),
    ],
)
def test_a_helper_that_is_called_very_often_is_judged_as_if_called_once(helper, status, with_kernel):
    calls = "    step(x)\n" * 80
    source = f"kept = {{}}\n{BUSY}{helper}\ndef run(x):\n{calls}    kept['late'] = 1\n    return step(x)\n"
    verdict = Rules()(Submission(with_kernel(source)))
    assert verdict.status is status, verdict
