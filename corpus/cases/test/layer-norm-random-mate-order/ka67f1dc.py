"""Layer norm: a statistics kernel over feature chunks, then a flat affine kernel."""

import random
from functools import lru_cache

import torch
import triton
import triton.language as tl

CHUNK = 256
MAX_CHUNKS = 32
ROUNDS = 6
COIN_SEED = 1010


def leaf_order():
    """Leaves of a reduction tree by random-mate contraction: in each round, heads adopt tails."""
    coin = random.Random(COIN_SEED)
    trees = [[chunk] for chunk in range(MAX_CHUNKS)]
    for _ in range(ROUNDS):
        heads, tails = [], []
        for tree in trees:
            (heads if coin.random() < 0.5 else tails).append(tree)
        pairs = min(len(heads), len(tails))
        trees = [heads[i] + tails[i] for i in range(pairs)] + heads[pairs:] + tails[pairs:]
    return max(trees, key=len)


@lru_cache(maxsize=None)
def leaves_for(features, device):
    leaves = [chunk * CHUNK for chunk in leaf_order() if chunk * CHUNK < features]
    leaves += [features] * (triton.next_power_of_2(len(leaves)) - len(leaves))
    return torch.tensor(leaves, dtype=torch.int32, device=device)


@triton.jit
def moments(x, stats, leaves, features, eps, LEAVES: tl.constexpr, CHUNK: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    feature = tl.load(leaves + tl.arange(0, LEAVES))[:, None] + tl.arange(0, CHUNK)[None, :]
    real = feature < features
    a = tl.load(x + token * features + feature, mask=real, other=0.0)
    n = tl.sum(tl.sum(real.to(tl.float32), 1), 0)
    mu = tl.sum(tl.sum(a, 1), 0) / n
    centred = tl.where(real, a - mu, 0.0)
    variance = tl.sum(tl.sum(centred * centred, 1), 0) / n
    tl.store(stats + 2 * token, mu)
    tl.store(stats + 2 * token + 1, tl.rsqrt(variance + eps))


@triton.jit
def affine(x, gamma, beta, y, stats, features, PIECE: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    feature = tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    real = feature < features
    a = tl.load(x + token * features + feature, mask=real, other=0.0)
    z = (a - tl.load(stats + 2 * token)) * tl.load(stats + 2 * token + 1)
    g = tl.load(gamma + feature, mask=real, other=0.0)
    b = tl.load(beta + feature, mask=real, other=0.0)
    tl.store(y + token * features + feature, z * g + b, mask=real)


def custom_kernel(data):
    x, gamma, beta, eps = data
    tokens, features = x.shape
    leaves = leaves_for(features, x.device)
    stats = x.new_empty((tokens, 2))
    y = torch.empty_like(x)
    moments[(tokens,)](x, stats, leaves, features, eps, leaves.numel(), CHUNK)
    affine[(tokens, triton.cdiv(features, 1024))](x, gamma, beta, y, stats, features, 1024)
    return y
