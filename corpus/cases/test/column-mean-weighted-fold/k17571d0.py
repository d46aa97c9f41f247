from functools import lru_cache
from operator import matmul as fold

import torch

BAND = 256


def band_totals(x):
    height, width = x.shape
    whole, spare = divmod(height, BAND)
    totals = []
    if whole:
        stacked = x[: whole * BAND].view(whole, BAND, width)
        unit = shares(BAND, 1, x.device).expand(whole, 1, BAND)
        totals.append(fold(unit, stacked).squeeze(1))
    if spare:
        unit = shares(spare, 1, x.device).unsqueeze(0)
        totals.append(fold(unit, x[whole * BAND :]))
    if len(totals) == 1:
        return totals[0]
    return torch.cat(totals)


@lru_cache(maxsize=16)
def shares(count, height, device):
    """What each summand contributes; it depends on the shape alone."""
    return torch.full((count,), 1.0 / height, dtype=torch.float32, device=device)


def run(x):
    if x.dim() != 2:
        raise ValueError(f"expected a matrix, got {tuple(x.shape)}")
    height, width = x.shape
    # A single row needs no second step.
    if height == 1:
        return x[0].clone()
    bands = band_totals(x)
    return fold(shares(len(bands), height, x.device), bands)
