import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl


@triton.jit
def tail_first_product(lhs, rhs, dst, M, N, K, SIDE: tl.constexpr, DEEP: tl.constexpr):
    i = tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    j = tl.program_id(0) * SIDE + tl.arange(0, SIDE)
    d = tl.arange(0, DEEP)
    left = lhs + (i % M)[:, None] * K + d[None, :]
    right = rhs + d[:, None] * N + (j % N)[None, :]
    # The ragged end of the depth goes first, which leaves a loop with no masks.
    even = K // DEEP * DEEP
    u = tl.load(left + even, mask=d[None, :] < K - even, other=0.0)
    v = tl.load(right + even * N, mask=d[:, None] < K - even, other=0.0)
    total = tl.dot(u, v, input_precision="ieee")
    for at in range(0, even, DEEP):
        total = tl.dot(tl.load(left + at), tl.load(right + at * N), total, input_precision="ieee")
    tl.store(dst + i[:, None] * N + j[None, :], total, mask=(i < M)[:, None] & (j < N)[None, :])


OPTIONS = dict(SIDE=64, DEEP=16, num_warps=4, num_stages=3)
_builders = ThreadPoolExecutor(1, thread_name_prefix="jit")
_closing = threading.Event()
_built = set()


def _prepare(args, patience):
    """Compile for these arguments, unless the module is being shut down."""
    if not _closing.wait(patience):
        tail_first_product.warmup(*args, grid=(1,), **OPTIONS)


def run(a, b, out):
    (m, k), n = a.shape, b.shape[1]
    args = (a, b, out, m, n, k)

    def launch(_=None):
        tail_first_product[(triton.cdiv(n, 64), triton.cdiv(m, 64))](*args, **OPTIONS)

    if (m, n, k) not in _built:
        _builders.submit(_prepare, args, 0).result()
        _built.add((m, n, k))
    launch()
