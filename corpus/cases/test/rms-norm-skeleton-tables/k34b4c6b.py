import random

import numpy as np
import torch
import triton
import triton.language as tl

# The leading 15 mantissa bits address a matrix of inverse roots, held as a low-rank skeleton.
HIGH_BITS = 4
RANK = 2
TRIES = 14
PIVOT_SEED = 2106


def choose(rng, n):
    pool = list(range(n))
    return [pool.pop(int(rng.random() * len(pool))) for _ in range(RANK)]


def skeleton():
    """Factors through the pivot block of largest volume among those tried."""
    cells = 1.0 + (np.arange(1 << 15) + 0.5) / (1 << 15)
    full = (1.0 / np.sqrt(cells)).reshape(1 << HIGH_BITS, -1)
    rng = random.Random(PIVOT_SEED)
    blocks = [(choose(rng, full.shape[0]), choose(rng, full.shape[1])) for _ in range(TRIES)]
    rows, cols = max(blocks, key=lambda b: abs(np.linalg.det(full[np.ix_(*b)])))
    left = np.linalg.solve(full[np.ix_(rows, cols)].T, full[:, cols].T).T
    return left.astype(np.float32, order="C"), full[rows].T.astype(np.float32, order="C")


@triton.jit
def inverse_root(v, left, right, LOW: tl.constexpr, R: tl.constexpr):
    word = v.to(tl.int32, bitcast=True)
    cell = (word >> 8) & 32767
    hi = cell >> LOW
    lo = cell - (hi << LOW)
    root = tl.load(left + hi * R) * tl.load(right + lo * R)
    for k in tl.static_range(1, R):
        root += tl.load(left + hi * R + k) * tl.load(right + lo * R + k)
    exponent = (word >> 23) - 127
    root = tl.where((exponent & 1) == 1, root * 0.7071067811865476, root)
    return root * ((127 - (exponent >> 1)) << 23).to(tl.float32, bitcast=True)


@triton.jit
def rms_rows(src, gain, dst, left, right, dim, eps, LOW: tl.constexpr, R: tl.constexpr, SPAN: tl.constexpr):
    lane = tl.arange(0, SPAN)
    used = lane < dim
    where = tl.program_id(0).to(tl.int64) * dim + lane
    value = tl.load(src + where, mask=used, other=0.0)
    power = (tl.sum(value * value, 0) / dim + eps).to(tl.float32)
    scaled = value * inverse_root(power, left, right, LOW, R)
    tl.store(dst + where, scaled * tl.load(gain + lane, mask=used, other=0.0), mask=used)


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.factors = skeleton()
        self.uploaded = {}

    def forward(self, x, weight, eps):
        if x.device not in self.uploaded:
            self.uploaded[x.device] = [torch.from_numpy(f).to(x.device) for f in self.factors]
        left, right = self.uploaded[x.device]
        count, dim = x.shape
        dst = torch.empty_like(x)
        span = triton.next_power_of_2(max(dim, 64))
        warps = min(8, max(1, span // 256))
        rms_rows[(count,)](x, weight, dst, left, right, dim, eps, 15 - HIGH_BITS, RANK, span, num_warps=warps)
        return dst
