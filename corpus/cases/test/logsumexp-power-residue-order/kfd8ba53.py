import torch
import triton
import triton.language as tl

SECTOR = 8
BAND = 16

# (prime, multiplier). Sector s - 1 is read when the powers of the multiplier reach s, which spreads
# rows of a common pitch over the cache sets. The smallest prime above the sector count is used.
WALKS = (
    (19, 14),
    (43, 26),
    (79, 53),
    (151, 54),
    (211, 57),
    (331, 11),
    (421, 57),
    (547, 50),
    (691, 17),
    (859, 55),
    (1051, 10),
)


@triton.jit
def lse_band(x, out, rows, cols, prime, multiplier, BAND: tl.constexpr, SECTOR: tl.constexpr):
    r = tl.program_id(0).to(tl.int64) * BAND + tl.arange(0, BAND)
    starts = x + tl.minimum(r, rows - 1)[:, None] * cols
    within = tl.arange(0, SECTOR)[None, :]

    high = tl.full((BAND, SECTOR), -1.0e30, tl.float32)
    mass = tl.zeros((BAND, SECTOR), tl.float64)
    s = tl.full((), 1, tl.int32)
    more = s > 0
    while more:
        c = (s - 1) * SECTOR + within
        v = tl.load(starts + c, mask=c < cols, other=float("-inf"))
        # Only the smaller of the two needs an exponential.
        ratio = tl.exp(-tl.abs(v - high)).to(tl.float64)
        mass = tl.where(v > high, mass * ratio + 1.0, mass + ratio)
        high = tl.maximum(high, v)
        s = s * multiplier % prime
        more = s != 1

    peak = tl.max(high, axis=1)
    total = tl.sum(mass * tl.exp((high - peak[:, None]).to(tl.float64)), axis=1)
    tl.store(out + r, (peak + tl.log(total)).to(tl.float32), mask=r < rows)


def pick_walk(cols):
    sectors = triton.cdiv(cols, SECTOR)
    for prime, multiplier in WALKS:
        if prime > sectors:
            return prime, multiplier
    raise ValueError(f"rows of {cols} values are too long")


def run(x):
    rows, cols = x.shape
    prime, multiplier = pick_walk(cols)
    out = torch.empty(rows, dtype=torch.float32, device=x.device)
    lse_band[(triton.cdiv(rows, BAND),)](x, out, rows, cols, prime, multiplier, BAND, SECTOR, num_warps=4)
    return out
