"""SwiGLU without a division.

With e = exp(-|g|) the sigmoid is 1 / (1 + e) or e / (1 + e). The denominator lies in [1, 2], and
Richardson steps with shifts from that interval invert it at two multiply-adds each.
"""

import random

import torch
import triton
import triton.language as tl

LATTICE = 32
DRAWS = 9
SHIFT_SEED = 1031
TILE = 1024


def step_sizes():
    rng = random.Random(SHIFT_SEED)
    sites = {int(rng.random() * LATTICE) for _ in range(DRAWS)}
    shifts = [1.0 + (site + 0.5) / LATTICE for site in sorted(sites)]
    return [1.0 / shift for shift in shifts]


@triton.jit
def invert(d, steps, COUNT: tl.constexpr):
    y = tl.zeros_like(d) + tl.load(steps)
    for k in tl.static_range(1, COUNT):
        residual = 1.0 - d * y
        y += tl.load(steps + k) * residual
    return y


@triton.jit
def gated_product(gate, up, out, steps, size, COUNT: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    ok = at < size
    g = tl.load(gate + at, mask=ok, other=0.0)
    u = tl.load(up + at, mask=ok, other=0.0)

    # Two half powers keep very negative gates out of the subnormals until the last product.
    half = tl.exp(-0.5 * tl.abs(g))
    y = invert(1.0 + half * half, steps, COUNT)
    side = tl.where(g < 0.0, half, 1.0)
    tl.store(out + at, (g * y * side) * (u * side), mask=ok)


class Launcher:
    def __init__(self):
        self.host_steps = step_sizes()
        self.device_steps = {}

    def steps(self, device):
        if device not in self.device_steps:
            self.device_steps[device] = torch.tensor(self.host_steps, dtype=torch.float32, device=device)
        return self.device_steps[device]

    def __call__(self, gate, up, out):
        size = gate.numel()
        if size:
            gated_product[(triton.cdiv(size, TILE),)](
                gate, up, out, self.steps(gate.device), size, len(self.host_steps), TILE, num_warps=4
            )
        return out


_launch = Launcher()


def run(gate, up):
    return _launch(gate, up, torch.empty_like(gate))
