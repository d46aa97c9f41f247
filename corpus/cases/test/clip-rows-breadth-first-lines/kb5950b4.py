"""Row clipping. The norm pass gathers 32-float lines in breadth-first order of a random digraph."""
import random

import torch
import triton
import triton.language as tl
from task import input_t, output_t

LINES = 256
LINE = 32
FAN_OUT = 8
GRAPH_SEED = 67


def line_tour():
    rng = random.Random(GRAPH_SEED)
    links = [[int(rng.random() * LINES) for _ in range(FAN_OUT)] for _ in range(LINES)]
    tour, queued = [0], {0}
    for line in tour:
        for neighbour in links[line]:
            if neighbour not in queued:
                queued.add(neighbour)
                tour.append(neighbour)
    return tour


TOUR = line_tour()


@triton.jit
def clip_kernel(src, dst, tour, stops, width, limit, STOPS: tl.constexpr, RUN: tl.constexpr):
    origin = tl.program_id(0).to(tl.int64) * width
    stop = tl.arange(0, STOPS)
    line = tl.load(tour + stop, mask=stop < stops, other=0)
    at = line[:, None] * RUN + tl.arange(0, RUN)[None, :]
    v = tl.load(src + origin + at, mask=(stop < stops)[:, None] & (at < width), other=0.0)

    # Squares are taken relative to the largest entry, which keeps tiny rows from underflowing.
    unit = tl.maximum(tl.max(tl.abs(v)), 1.0e-30)
    ratio = v / unit
    norm = unit * tl.sqrt(tl.sum(ratio * ratio))
    factor = tl.where(norm > limit, limit / tl.maximum(norm, limit), 1.0)

    col = tl.arange(0, STOPS * RUN)
    values = tl.load(src + origin + col, mask=col < width)
    tl.store(dst + origin + col, values * factor, mask=col < width)


_tours = {}


def tour_for(lines, device):
    key = (lines, device)
    if key not in _tours:
        _tours[key] = torch.tensor([i for i in TOUR if i < lines], dtype=torch.int32, device=device)
    return _tours[key]


def custom_kernel(data: input_t) -> output_t:
    x, max_norm = data
    height, width = x.shape
    lines = triton.cdiv(width, LINE)
    tour = tour_for(lines, x.device)
    y = torch.empty_like(x)
    clip_kernel[(height,)](x, y, tour, tour.numel(), width, float(max_norm),
                           STOPS=triton.next_power_of_2(lines), RUN=LINE, num_warps=8)
    return y
