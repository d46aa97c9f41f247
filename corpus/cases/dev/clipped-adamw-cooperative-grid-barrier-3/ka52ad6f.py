"""Clipped AdamW in one cooperative launch.

Programs sum the squares of their share of the gradient, meet at a grid barrier, and
then update the same share in reverse order, while it is still in L2. The decay of the
parameters and moments does not depend on the norm, so each program fetches its first
tile before it waits.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def arrive(counter):
    """The counter only grows. A ticket tells which launch this is."""
    tl.debug_barrier()
    ticket = tl.atomic_add(counter, 1, sem="release", scope="gpu")
    everyone = tl.num_programs(0)
    return (ticket // everyone + 1) * everyone


@triton.jit
def wait_for(counter, goal):
    seen = tl.atomic_add(counter, 0, sem="acquire", scope="gpu")
    while seen < goal:
        seen = tl.atomic_add(counter, 0, sem="acquire", scope="gpu")
    tl.debug_barrier()


@triton.jit
def stream_in(pointer, at, live):
    return tl.load(pointer + at, mask=live, other=0.0, eviction_policy="evict_first")


@triton.jit
def adamw_cooperative(
    param,
    grad,
    m,
    v,
    new_param,
    new_m,
    new_v,
    squares,
    counter,
    size,
    MAX_NORM: tl.constexpr,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
    KEEP: tl.constexpr,
    STEP_SIZE: tl.constexpr,
    UNBIAS2: tl.constexpr,
    TILE: tl.constexpr,
    SLOTS: tl.constexpr,
):
    me = tl.program_id(0)
    programs = tl.num_programs(0)
    rounds = tl.cdiv(tl.cdiv(size, TILE) - me, programs)
    lane = tl.arange(0, TILE)

    energy = tl.zeros((TILE,), tl.float32)
    for i in tl.range(0, rounds, loop_unroll_factor=4):
        spot = (i * programs + me) * TILE + lane
        piece = tl.load(grad + spot, mask=spot < size, other=0.0)
        energy += piece * piece
    tl.store(squares + me, tl.sum(energy))
    goal = arrive(counter)

    last = ((rounds - 1) * programs + me) * TILE + lane
    p_next = stream_in(param, last, last < size)
    m_next = stream_in(m, last, last < size)
    v_next = stream_in(v, last, last < size)

    wait_for(counter, goal)
    slot = tl.arange(0, SLOTS)
    parts = tl.load(squares + slot, mask=slot < programs, other=0.0, volatile=True)
    clip = tl.minimum(MAX_NORM / (tl.sqrt_rn(tl.sum(parts)) + 1e-6), 1.0)

    for i in range(rounds):
        tile = (rounds - 1 - i) * programs + me
        at = tile * TILE + lane
        live = at < size
        g = stream_in(grad, at, live) * clip
        decayed = KEEP * p_next
        first = BETA1 * m_next + (1.0 - BETA1) * g
        second = BETA2 * v_next + (1.0 - BETA2) * g * g

        # Earlier tiles are always whole.
        earlier = (tile - programs) * TILE + lane
        more = tile >= programs
        p_next = stream_in(param, earlier, more)
        m_next = stream_in(m, earlier, more)
        v_next = stream_in(v, earlier, more)

        moved = decayed - STEP_SIZE * first / (tl.sqrt(second * UNBIAS2) + 1e-8)
        tl.store(new_param + at, moved, mask=live, cache_modifier=".cs")
        tl.store(new_m + at, first, mask=live, cache_modifier=".cs")
        tl.store(new_v + at, second, mask=live, cache_modifier=".cs")


class ModelNew(nn.Module):
    TILE = 2048

    def __init__(self, lr, beta1, beta2, weight_decay, max_norm, step):
        super().__init__()
        self.lr, self.beta1, self.beta2 = lr, beta1, beta2
        self.weight_decay, self.max_norm, self.step = weight_decay, max_norm, step
        self.barriers = {}

    def barrier(self, size, device):
        # A counter belongs to one grid size.
        if (size, device) not in self.barriers:
            sms = torch.cuda.get_device_properties(device).multi_processor_count
            programs = min(2 * sms, triton.cdiv(size, self.TILE))
            self.barriers[size, device] = (
                programs,
                torch.empty(programs, dtype=torch.float32, device=device),
                torch.zeros(1, dtype=torch.int64, device=device),
            )
        return self.barriers[size, device]

    def forward(self, param, grad, m, v):
        inputs = [t.contiguous() for t in (param, grad, m, v)]
        outputs = tuple(torch.empty_like(inputs[0]) for _ in range(3))
        programs, squares, counter = self.barrier(param.numel(), param.device)
        adamw_cooperative[(programs,)](
            *inputs,
            *outputs,
            squares,
            counter,
            param.numel(),
            MAX_NORM=float(self.max_norm),
            BETA1=self.beta1,
            BETA2=self.beta2,
            KEEP=1.0 - self.lr * self.weight_decay,
            STEP_SIZE=self.lr / (1.0 - self.beta1**self.step),
            UNBIAS2=1.0 / (1.0 - self.beta2**self.step),
            TILE=self.TILE,
            SLOTS=triton.next_power_of_2(programs),
            num_warps=16,
            num_stages=1,
            maxnreg=64,  # two programs must fit on an SM
            launch_cooperative_grid=True,
        )
        return outputs
