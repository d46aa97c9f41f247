import random

import torch
import triton
import triton.language as tl

SECTOR = 32
SECTORS = 256
SLOTS = 704
MAX_KICKS = 96
SEED = 237


def seat_sectors():
    """Cuckoo placement: each sector has two candidate slots and displaces whoever sits there."""
    rng = random.Random(SEED)
    homes = [(int(rng.random() * SLOTS), int(rng.random() * SLOTS)) for _ in range(SECTORS)]
    seats = [None] * SLOTS
    for sector in range(SECTORS):
        slot = homes[sector][0]
        for _ in range(MAX_KICKS):
            seats[slot], sector = sector, seats[slot]
            if sector is None:
                break
            first, second = homes[sector]
            slot = second if slot == first else first
    return [sector for sector in seats if sector is not None]


SEATING = seat_sectors()


@triton.jit
def _lse_rows(x_ptr, starts_ptr, out_ptr, cols, count, GROUP: tl.constexpr, SPAN: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    lane = tl.arange(0, SPAN)
    peak = -1.0e30
    mass = 0.0
    for first in range(0, count, GROUP):
        entry = first + tl.arange(0, GROUP)
        start = tl.load(starts_ptr + entry, mask=entry < count, other=0)
        col = start[:, None] + lane[None, :]
        live = (entry < count)[:, None] & (col < cols)
        v = tl.load(x_ptr + row * cols + col, mask=live, other=-float("inf"))
        higher = tl.maximum(peak, tl.max(v))
        mass = mass * tl.exp(peak - higher) + tl.sum(tl.exp(v - higher))
        peak = higher
    tl.store(out_ptr + row, peak + tl.log(mass))


class ModelNew(torch.nn.Module):
    """Online log-sum-exp that reads a row's 128-byte sectors in seating order."""

    def __init__(self):
        super().__init__()
        self.starts = {}

    def _starts(self, cols, device):
        if (cols, device) not in self.starts:
            inside = [s * SECTOR for s in SEATING if s * SECTOR < cols]
            self.starts[cols, device] = torch.tensor(inside, dtype=torch.int32, device=device)
        return self.starts[cols, device]

    def forward(self, x):
        rows, cols = x.shape
        starts = self._starts(cols, x.device)
        out = x.new_empty(rows)
        _lse_rows[(rows,)](x, starts, out, cols, starts.numel(), GROUP=32, SPAN=SECTOR)
        return out
