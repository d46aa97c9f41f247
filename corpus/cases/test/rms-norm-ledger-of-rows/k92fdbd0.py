import torch
import triton
import triton.language as tl

_ledgers = {}


@triton.jit
def tally(x_ptr, ledger_ptr, n, CHUNK: tl.constexpr):
    row = x_ptr + tl.program_id(0).to(tl.int64) * n
    entry = ledger_ptr + tl.program_id(0) * 4
    middle = tl.cdiv(n, 2 * CHUNK) * CHUNK
    front = tl.zeros([CHUNK], tl.float32)
    back = tl.zeros([CHUNK], tl.float32)
    for lo in range(0, middle, CHUNK):
        idx = lo + tl.arange(0, CHUNK)
        first = tl.load(row + idx, mask=idx < n, other=0.0)
        final = tl.load(row + middle + idx, mask=middle + idx < n, other=0.0)
        front += first * first
        back += final * final
    energy = tl.sum(front)
    if middle < n:
        energy += tl.sum(back)
    tl.store(entry, energy)


@triton.jit
def settle(x_ptr, w_ptr, y_ptr, ledger_ptr, n, eps, CHUNK: tl.constexpr):
    r = tl.program_id(0).to(tl.int64)
    idx = tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    inv = tl.rsqrt(tl.load(ledger_ptr + r * 4) / n + eps)
    v = tl.load(x_ptr + r * n + idx, mask=idx < n)
    tl.store(y_ptr + r * n + idx, v * inv * tl.load(w_ptr + idx, mask=idx < n), mask=idx < n)


def custom_kernel(data):
    x, weight, eps = data
    m, n = x.shape
    # One 16-byte entry per row, allocated once for each problem size.
    if (m, n) not in _ledgers:
        _ledgers[m, n] = torch.full((m, 4), float("inf"), device=x.device)
    ledger = _ledgers[m, n]
    y = torch.empty_like(x)
    tally[(m,)](x, ledger, n, CHUNK=1024)
    settle[(m, triton.cdiv(n, 1024))](x, weight, y, ledger, n, eps, CHUNK=1024)
    return y
