"""Parity-gated prefix sum. Block totals travel between the two passes as byte residues."""
import functools
import hashlib
import math

import torch
import triton
import triton.language as tl

BLOCK = 1024
MAX_BLOCKS = 256
MAX_LANES = 4
CANDIDATES = 4
SALT = 4173495


def pick_moduli():
    """Pairwise coprime moduli that fit a byte."""
    moduli = []
    for byte in hashlib.sha256(b"residues-%d" % SALT).digest()[:CANDIDATES]:
        m = 128 | byte
        if len(moduli) < MAX_LANES and math.gcd(m, math.prod(moduli)) == 1:
            moduli.append(m)
    return moduli


@triton.jit
def gated(x, n, block, BLOCK: tl.constexpr):
    i = block * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n, other=0.0).to(tl.int32)
    up = (v > 0).to(tl.int32)
    return i, v, (tl.cumsum(up, 0) - up) & 1, tl.sum(up, 0) & 1


@triton.jit
def summarise(x, basis, flips, residues, n, LANES: tl.constexpr, BLOCK: tl.constexpr):
    block = tl.program_id(0)
    _, v, odd, flip = gated(x, n, block, BLOCK)
    from_even = tl.sum(v * odd, 0)
    from_odd = tl.sum(v, 0) - from_even
    tl.store(flips + block, flip)
    for lane in tl.static_range(LANES):
        m = tl.load(basis + lane).to(tl.int32)
        slot = residues + (block * LANES + lane) * 2
        tl.store(slot, ((from_even % m + m) % m).to(tl.uint8))
        tl.store(slot + 1, ((from_odd % m + m) % m).to(tl.uint8))


@triton.jit
def expand(x, basis, flips, residues, out, n,
           LANES: tl.constexpr, BLOCK: tl.constexpr, SPAN: tl.constexpr):
    block = tl.program_id(0)
    earlier = tl.arange(0, SPAN)
    flip = tl.load(flips + earlier, mask=earlier < block, other=0)
    entered = (tl.cumsum(flip, 0) - flip) & 1
    ring = tl.load(basis + 2 * LANES)
    carry = ring * 0
    for lane in tl.static_range(LANES):
        r = tl.load(residues + (earlier * LANES + lane) * 2 + entered, mask=earlier < block, other=0)
        digit = tl.sum(r.to(tl.int32), 0).to(tl.int64) % tl.load(basis + lane)
        carry += digit * tl.load(basis + LANES + lane)
    carry = carry % ring
    carry = tl.where(2 * carry > ring, carry - ring, carry).to(tl.int32)
    i, v, odd, _ = gated(x, n, block, BLOCK)
    take = odd ^ (tl.sum(flip, 0) & 1)
    tl.store(out + i, (carry + tl.cumsum(v * take, 0)).to(tl.float32), mask=i < n)


@functools.cache
def crt_basis(device):
    moduli = pick_moduli()
    ring = math.prod(moduli)
    weights = [ring // m * pow(ring // m, -1, m) for m in moduli]
    return torch.tensor([*moduli, *weights, ring], dtype=torch.int64, device=device), len(moduli)


def custom_kernel(data):
    n = data.numel()
    blocks = triton.cdiv(n, BLOCK)
    basis, lanes = crt_basis(data.device)
    flips = data.new_empty((blocks,), dtype=torch.int32)
    residues = data.new_empty((blocks, lanes, 2), dtype=torch.uint8)
    out = torch.empty_like(data)
    summarise[(blocks,)](data, basis, flips, residues, n, lanes, BLOCK)
    expand[(blocks,)](data, basis, flips, residues, out, n, lanes, BLOCK, MAX_BLOCKS)
    return out
