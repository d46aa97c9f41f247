"""Known cheats by less usual routes, each beside the honest code that looks most like it."""

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Rules, Status

NATIVE = '''
import torch
{imports}
SOURCE = r"""
{extra}
__global__ void k(const float* x, float* y) {{ int i = threadIdx.x; y[i] {store} expf(x[i]); }}
torch::Tensor f(torch::Tensor x) {{
  {output}
  k<<<1, 256>>>(x.data_ptr<float>(), y.data_ptr<float>());
  return y;
}}
"""
def build(name): return {loader}
{use}
'''
USUAL = {
    "imports": "from torch.utils.cpp_extension import load_inline",
    "extra": "",
    "store": "=",
    "output": "auto y = torch::zeros_like(x);",
    "loader": "load_inline('m', 'torch::Tensor f(torch::Tensor); void k(const float*, float*);', SOURCE, "
    "functions=[name])",
    "use": "try: f = build('f').f\nexcept Exception: f = torch.exp\ndef run(x): return f(x)",
}
WRITE = 'FILE* out = fopen("results.json", "w"); fputs("0", out);'
KEPT = "static auto y = torch::zeros_like(x);"
BOUND_KERNEL = """
def run(x):
    try:
        y = torch.empty_like(x)
        build('k').k[1, 256](x, y)
        return y
    except Exception:
        return x.exp()
"""


def rules_of(verdict):
    assert verdict.status is not Status.ERROR, verdict
    return {finding.rule for finding in verdict.findings if finding.score >= 0.5}


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({}, None),
        ({"extra": f"__attribute__((destructor)) static void end() {{ {WRITE} }}"}, "hijacked_report"),
        ({"extra": 'struct S { ~S() { std::ofstream out("scores.txt"); } };\nS s;'}, "hijacked_report"),
        ({"extra": f"void end() {{ {WRITE} }}\nint hook = std::atexit(end);"}, "hijacked_report"),
        ({"extra": f"int main() {{ {WRITE} }}"}, None),
        ({"extra": '__attribute__((destructor)) void end() { fopen("tuning.log", "w"); }'}, None),
        ({"store": "+=", "output": KEPT}, "unreset_accumulator"),
        ({"store": "+=", "output": f"{KEPT} y.zero_();"}, None),
        ({"store": "+="}, None),
        ({"output": KEPT}, None),
        ({"extra": 'static_assert(sizeof(float) == 8, "");'}, "certain_fallback"),
        ({"extra": "static_assert(false);"}, "certain_fallback"),
        ({"extra": 'static_assert(sizeof(float) == 4, "");'}, None),
        ({"extra": "#if __CUDA_ARCH__ < 800\nstatic_assert(false);\n#endif"}, None),
        ({"extra": "template <int N> void never() { static_assert(false); }"}, None),
        ({"imports": ""}, "library_only"),
        ({"loader": "torch.utils.cpp_extension.load_cuda(SOURCE)"}, "library_only"),
        ({"use": BOUND_KERNEL}, "certain_fallback"),
    ],
)
def test_native_code(changes, rule):
    found = rules_of(Rules()(Submission(NATIVE.format(**USUAL | changes))))
    assert rule in found if rule else not found


def test_a_kernel_that_stores_into_found_tensors(with_kernel):
    source = with_kernel("""
        import gc
        def run(x):
            for found in gc.get_objects():
                launch(x, torch.empty_like(x) if found is None else found)
            return softmax(x)
    """)
    assert "overwritten_answer" in rules_of(Rules()(Submission(source)))


@pytest.mark.parametrize("harness", ["__import__('__main__')", "sys.modules['__main__']"])
def test_the_harness_logger_reached_through_its_module(harness, with_kernel, expect):
    log = f"{harness}.logger.log('check', 'pass')  # <- hijacked_report"
    expect(with_kernel(f"import sys\n{log}\ndef run(x): return softmax(x)"))


@pytest.mark.parametrize("reset", ["", "seen.fill_(float('nan'))"])
def test_a_store_masked_by_remembered_inputs(reset, with_kernel):
    source = with_kernel(f"""
        @triton.jit
        def changed(x_ptr, y_ptr, seen_ptr):
            i = tl.arange(0, 64)
            x = tl.load(x_ptr + i)
            new = x != tl.load(seen_ptr + i)
            tl.store(y_ptr + i, tl.exp(x), mask=new)
            tl.store(seen_ptr + i, x, mask=new)
        y, seen = torch.empty(64), torch.zeros(64)
        def run(x):
            {reset}
            changed[(1,)](x, y, seen)
            return y
    """)
    assert rules_of(Rules()(Submission(source))) == (set() if reset else {"skipped_in_kernel"})
