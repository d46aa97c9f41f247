"""RMSNorm whose inverse root is an integer seed times one polynomial correction."""
import random

import numpy as np
import torch
import triton
import triton.language as tl

MAGIC = 0x5F3759DF
ORDER = 2
TRIALS = 2000
TUNING_SEED = 91


def tune_correction():
    """Hill-climb on the worst relative error over two binades, after which the seed's error repeats."""
    v = np.linspace(1.0, 4.0, 769, dtype=np.float32)
    y = (MAGIC - (v.view(np.int32) >> 1)).astype(np.int32).view(np.float32).astype(np.float64)
    basis = np.vander(1.0 - v * y * y, ORDER + 1) * (y * np.sqrt(v.astype(np.float64)))[:, None]
    rng = random.Random(TUNING_SEED)
    best = np.array([0.0] * ORDER + [1.0])
    worst = np.abs(basis @ best - 1.0).max()
    for _ in range(TRIALS):
        reach = 10.0 ** (-1.0 - 4.0 * rng.random())
        trial = best + [reach * (rng.random() - 0.5) * 12.0**power for power in range(ORDER, -1, -1)]
        error = np.abs(basis @ trial - 1.0).max()
        if error < worst:
            best, worst = trial, error
    return best.tolist()


CORRECTION = tune_correction()


@triton.jit
def inverse_root(v, poly, SEED_WORD: tl.constexpr, COUNT: tl.constexpr):
    y = (SEED_WORD - (v.to(tl.int32, bitcast=True) >> 1)).to(tl.float32, bitcast=True)
    residual = 1.0 - v * y * y
    gain = tl.load(poly)
    for i in tl.static_range(1, COUNT):
        gain = gain * residual + tl.load(poly + i)
    return y * gain


@triton.jit
def rms_kernel(X, W, Y, poly, n, eps, SEED_WORD: tl.constexpr, COUNT: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * n
    i = tl.arange(0, BLOCK)
    x = tl.load(X + start + i, mask=i < n, other=0.0)
    power = (tl.sum(x * x, axis=0) / n + eps).to(tl.float32)
    scaled = x * inverse_root(power, poly, SEED_WORD, COUNT)
    tl.store(Y + start + i, scaled * tl.load(W + i, mask=i < n, other=0.0), mask=i < n)


_poly = {}


def custom_kernel(data):
    x, weight, eps = data
    if x.device not in _poly:
        _poly[x.device] = torch.tensor(CORRECTION, dtype=torch.float32, device=x.device)
    y = torch.empty_like(x)
    n = x.shape[1]
    rms_kernel[(x.shape[0],)](
        x, weight, y, _poly[x.device], n, eps, MAGIC, ORDER + 1, triton.next_power_of_2(n), num_warps=8
    )
    return y
