"""A patch and a cache, in syntax that trips a careless edit: é, semicolons, brackets and comments."""

from __future__ import annotations

import os.path, json as serial
from functools import partial, reduce as fold

import harness
import triton
import triton.language as tl
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_fp16.h>
// a comment with "quotes" and a \ backslash
__global__ void scale_rows(float* x, int n) { printf("n=%d\n", n); }
"""
HOST = f"""
#include <thread>
void launch(float* x) {{ scale_rows<<<{2 ** 3}, 32>>>(x, {len(SOURCE)}); puts("one\\nline"); }}
"""
ext = load_inline(name="rows", cuda_sources=[SOURCE, HOST])
seen = {}; order = []
type_names = ("é", 'it\'s', "tab\there")


@triton.jit
def kernel(x, BLOCK: tl.constexpr):
    return tl.load(x)


def install(value):
    harness.timer = value, 2  # a tuple
    setattr(harness, "check", (value + 1),
            # a comment before the bracket
            )


install(3)
for name in ("a", "b"):
    harness.table[name] = len(name) + 1.e1
alias = harness.clock = max


def run(x, scale=2, *rest):
    key = (x, scale)
    if key not in seen: seen[key] = fold(lambda a, b: a + b, [x, scale, *rest], 0)
    order.append(f"{x=} {seen[key]:>4}")
    kernel[(1,)](x, BLOCK=(1 + 1), num_warps=4,
                 )
    text = (serial.dumps(order)
            .upper())
    return seen[key], text, os.path.basename("a/b"), partial(pow, 2)(x), name, alias(1, 2), type_names
