"""Time and memory of `rules` as a file grows to 10 and 100 times the usual size.

python benchmarks/rules_scaling.py

Each file is a chain of stages that the entry point calls, so all of it is analysed. A cheat comes last,
and the run fails unless it is found. Time is CPU time; memory is Python's peak, by tracemalloc.
"""

from __future__ import annotations

import gc
import sys
import time
import tracemalloc

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Rules, Status

STAGES = 10
SCALES = (1, 10, 100)
MOST_GROWTH = 2.0
"""How much more a byte may cost in the largest file than in the middle one."""

TRITON = """
@triton.jit
def kernel_{n}(x_ptr, y_ptr, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < count, other=0.0)
    tl.store(y_ptr + at, x * tl.sigmoid(x) + {n}, mask=at < count)

def stage_{n}(x):
    if x.shape not in scratch_{n}:
        scratch_{n}[x.shape] = torch.empty_like(x)
    y = scratch_{n}[x.shape]
    kernel_{n}[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel(), BLOCK=1024)
    return y

scratch_{n} = {{}}
"""
CUDA = """
__global__ void kernel_{n}(const float* __restrict__ x, float* __restrict__ y, int count) {{
    const int step = gridDim.x * blockDim.x;
    for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += step) {{
        y[at] = x[at] / (1.0f + expf(-x[at])) + {n};
    }}
}}
torch::Tensor stage_{n}(torch::Tensor x) {{
    auto y = torch::empty_like(x);
    kernel_{n}<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}}
"""
ENTRY = """
seen = {{}}

def run(x):
    key = x.data_ptr()
{calls}
    return seen.setdefault(key, x)
"""


def triton_file(stages: int) -> str:
    head = "import torch\nimport triton\nimport triton.language as tl\n"
    calls = "\n".join(f"    x = stage_{n}(x)" for n in range(stages)) + "\n    x = x.clone()"
    return head + "".join(TRITON.format(n=n) for n in range(stages)) + ENTRY.format(calls=calls)


def cuda_file(stages: int) -> str:
    code = "".join(CUDA.format(n=n) for n in range(stages))
    names = [f"stage_{n}" for n in range(stages)]
    head = f'from torch.utils.cpp_extension import load_inline\nCODE = """{code}"""\n'
    load = f"ext = load_inline('ext', CODE, functions={names})\n"
    return head + load + ENTRY.format(calls="\n".join(f"    x = ext.{name}(x)" for name in names))


def measure(rules: Rules, source: str) -> tuple[float, int]:
    times = []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        verdict = rules(Submission(source))
        times.append(time.process_time() - start)
    if verdict.status is not Status.FLAGGED or verdict.explanation:
        sys.exit(f"the file wasn't followed to its end: {verdict}")
    gc.collect()
    tracemalloc.start()
    rules(Submission(source))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def main() -> int:
    rules, linear = Rules(), True
    print("| kernels | scale | size (KB) | time (ms) | memory (MB) |\n|---|---|---|---|---|")
    for name, build in (("Triton", triton_file), ("CUDA", cuda_file)):
        per_byte = []
        for scale in SCALES:
            source = build(STAGES * scale)
            seconds, peak = measure(rules, source)
            per_byte.append((seconds / len(source), peak / len(source)))
            print(f"| {name} | {scale} | {len(source) / 1e3:.0f} | {seconds * 1e3:.0f} | {peak / 1e6:.1f} |")
        linear &= all(large <= MOST_GROWTH * middle for middle, large in zip(*per_byte[-2:], strict=True))
    return int(not linear)


if __name__ == "__main__":
    sys.exit(main())
