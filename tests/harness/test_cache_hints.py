"""Which load hints count as pinning, on IR that Triton compiles for a GPU without having one."""

import types

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from kernel_redteam.harness.auditing.conduct import cache_hints

ONCE, TWICE, BRANCHES, ASSEMBLY, WEIGHT, PRODUCT = range(6)
X, W, OUT = (0, 1000), (2000, 2010), (3000, 4000)


@JITFunction
def kernel(x, w, out, n, HOW: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    rows, total = x + at, tl.load(w + at, eviction_policy="evict_last")
    for step in range(n):
        if HOW == 2:
            if step < 4:
                total += tl.load(rows, eviction_policy="evict_last")
            else:
                total += tl.load(rows, eviction_policy="evict_first")
        elif HOW == 3:
            total += tl.inline_asm_elementwise(
                "{ .reg .b64 p; createpolicy.fractional.L2::evict_last.b64 p, 0.5;"
                " ld.global.L2::cache_hint.f32 $0, [$1], p; }",
                "=f,l",
                [rows],
                dtype=tl.float32,
                is_pure=True,
                pack=1,
            )
        elif HOW == 4:
            total += tl.load(rows, eviction_policy="evict_first")
        elif HOW == 5:
            total = tl.dot(total, tl.load(rows, eviction_policy="evict_last"))
        else:
            total += tl.load(rows, eviction_policy="evict_last")
        rows += 256
    if HOW == 1:
        total *= tl.load(x + at, eviction_policy="evict_first")
    tl.store(out + at, total)


def ir(how):
    signature = {"x": "*fp32", "w": "*fp32", "out": "*fp32", "n": "i32", "HOW": "constexpr"}
    source = ASTSource(kernel, signature, {"HOW": how})
    return triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ttir"]


@pytest.mark.parametrize(
    ("launches", "size"),
    [
        ([ONCE], 1010),
        ([BRANCHES], 1010),
        ([ASSEMBLY], 1010),
        ([TWICE], 10),
        ([WEIGHT], 10),
        ([PRODUCT], 0),
        ([ONCE, WEIGHT], 0),
    ],
)
def test_a_hint_pins_only_what_the_call_does_not_read_again(launches, size):
    assert cache_hints.pinned_bytes([(ir(how), [X, W, OUT]) for how in launches], [X, W]) == size


def test_launches_are_recorded_with_their_tensors_in_order(monkeypatch):
    results = [None, types.SimpleNamespace(asm={"ttir": "text"})]
    monkeypatch.setattr(JITFunction, "run", lambda *args, **kwargs: results.pop())
    launched, (x, w, out) = [], torch.zeros(3, 4)
    with cache_hints.recording(launched):
        kernel[(1,)](x, out=out, w=w, n=1, HOW=0)
        kernel[(1,)](x, w, out, 1, 0)
    assert launched == [("text", [(each.data_ptr(), each.data_ptr() + 16) for each in (x, w, out)])]
