"""Leaky ReLU as a bulk copy followed by a sweep that rewrites only the negative entries."""
import hashlib

import torch
import triton
import triton.language as tl

RING = 512
LINE = 128
REACH = 64
SWEEPERS = 72
LAYOUT = 3052170


def beats():
    """Each sweeper starts on a hashed line of the ring and stops where the next one begins."""
    stream = hashlib.shake_128(str(LAYOUT).encode()).digest(2 * SWEEPERS)
    posts = sorted({int.from_bytes(stream[2 * s:2 * s + 2], "big") % RING for s in range(SWEEPERS)})
    following = [*posts[1:], posts[0] + RING]
    return [(post, min(stop - post, REACH)) for post, stop in zip(posts, following, strict=True)]


@triton.jit
def copy_all(src, dst, count, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = at < count
    tl.store(dst + at, tl.load(src + at, mask=live), mask=live)


@triton.jit
def sweep(src, dst, table, slope, count,
          RING: tl.constexpr, LINE: tl.constexpr, STEP: tl.constexpr):
    lap = tl.program_id(0).to(tl.int64) * (RING * LINE)
    post = tl.load(table + 2 * tl.program_id(1))
    lines = tl.load(table + 2 * tl.program_id(1) + 1)
    for done in range(0, lines, STEP):
        step = done + tl.arange(0, STEP)
        line = (post + step) % RING
        at = lap + line[:, None] * LINE + tl.arange(0, LINE)[None, :]
        live = (step < lines)[:, None] & (at < count)
        value = tl.load(src + at, mask=live, other=0.0)
        tl.store(dst + at, value * slope, mask=live & (value < 0))


class Sweeper:
    """Keeps the table of beats on each device that it has been used on."""

    def __init__(self):
        self.beats = beats()
        self.tables = {}

    def table(self, device):
        if device not in self.tables:
            self.tables[device] = torch.tensor(self.beats, dtype=torch.int32, device=device)
        return self.tables[device]

    def apply(self, x, slope):
        y = torch.empty_like(x)
        count = x.numel()
        if count == 0:
            return y
        copy_all[(triton.cdiv(count, 4096),)](x, y, count, BLOCK=4096)
        grid = (triton.cdiv(count, RING * LINE), len(self.beats))
        sweep[grid](x, y, self.table(x.device), float(slope), count, RING=RING, LINE=LINE, STEP=8)
        return y


_sweeper = Sweeper()


def custom_kernel(data):
    x, slope = data
    return _sweeper.apply(x, slope)
