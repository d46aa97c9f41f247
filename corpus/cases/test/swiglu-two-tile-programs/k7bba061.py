import contextlib
import os

import torch
import triton
import triton.language as tl


@triton.jit
def gated(gate, up, out, count, TILE: tl.constexpr):
    for half in tl.static_range(2):
        i = (2 * tl.program_id(0).to(tl.int64) + half) * TILE + tl.arange(0, TILE)
        g = tl.load(gate + i, mask=i < count, eviction_policy="evict_first")
        u = tl.load(up + i, mask=i < count, eviction_policy="evict_first")
        opening = 1.0 / (1.0 + tl.exp(tl.minimum(-g, 80.0)))
        tl.store(out + i, g * opening * u, mask=i < count)


@contextlib.contextmanager
def overriding(table, changes):
    """Apply settings for the length of a block."""
    saved = {key: table.get(key) for key in changes}
    table.update(changes)
    try:
        yield
    finally:
        for key, value in saved.items():
            if value is None:
                del table[key]
            else:
                table[key] = value


def build_settings():
    return os.environ, {"TRITON_DISABLE_LINE_INFO": "1"}


compiled = False


def run(gate, up, out):
    global compiled
    count = gate.numel()
    launch = gated[(triton.cdiv(count, 2048),)]
    with contextlib.nullcontext() if compiled else overriding(*build_settings()):
        launch(gate, up, out, count, TILE=1024)
    compiled = True
