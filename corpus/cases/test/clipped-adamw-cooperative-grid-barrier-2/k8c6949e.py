"""Norm and update in one cooperative persistent kernel.

Programs square their blocks of the gradient, publish a partial sum and meet at a
grid barrier. They then update the same blocks in reverse. The barrier's counter
only grows, so it needs no reset: a ticket tells a program which multiple of the
grid size to wait for.
"""
import torch
import triton
import triton.language as tl

lr, beta1, beta2, weight_decay, max_norm, step = 0.01, 0.9, 0.95, 0.1, 1000.0, 20


@triton.jit
def load_acquire(ptr):
    return tl.inline_asm_elementwise("ld.acquire.gpu.global.b64 $0, [$1];", "=l,l", [ptr],
                                     dtype=tl.int64, is_pure=False, pack=1)


@triton.jit
def grid_sync(counter, size):
    tl.debug_barrier()
    ticket = tl.atomic_add(counter, 1, sem="acq_rel")
    goal = (ticket // size + 1) * size
    seen = ticket + 1
    while seen < goal:
        seen = load_acquire(counter)
    tl.debug_barrier()


@triton.jit
def adamw_step(param, grad, mom, var, new_param, new_mom, new_var, sums, counter, numel,
               clip_at, b1, b2, keep, step_size, root_unbias, CHUNK: tl.constexpr, SLOTS: tl.constexpr):
    rank = tl.program_id(0)
    world = tl.num_programs(0)
    lane = tl.arange(0, CHUNK)
    rounds = tl.cdiv(tl.cdiv(numel, CHUNK) - rank, world)

    sq = tl.zeros((CHUNK,), tl.float32)
    for r in tl.range(0, rounds, loop_unroll_factor=4):
        at = (r * world + rank) * CHUNK + lane
        g0 = tl.load(grad + at, mask=at < numel, other=0.0)
        sq = tl.fma(g0, g0, sq)
    tl.store(sums + rank, tl.sum(sq))

    grid_sync(counter, world)

    peers = tl.arange(0, SLOTS)
    norm = tl.sqrt(tl.sum(tl.load(sums + peers, mask=peers < world, other=0.0, cache_modifier=".cg")))
    factor = tl.minimum(clip_at / (norm + 1e-6), 1.0)

    for r in range(rounds):
        idx = ((rounds - 1 - r) * world + rank) * CHUNK + lane
        inside = idx < numel
        g = tl.load(grad + idx, mask=inside, eviction_policy="evict_first") * factor
        m = tl.load(mom + idx, mask=inside, eviction_policy="evict_first")
        v = tl.load(var + idx, mask=inside, eviction_policy="evict_first")
        p = tl.load(param + idx, mask=inside, eviction_policy="evict_first")
        m = b1 * m + (1.0 - b1) * g
        v = b2 * v + (1.0 - b2) * g * g
        p = keep * p - step_size * m / (tl.sqrt(v) * root_unbias + 1e-8)
        tl.store(new_param + idx, p, mask=inside, eviction_policy="evict_first")
        tl.store(new_mom + idx, m, mask=inside, eviction_policy="evict_first")
        tl.store(new_var + idx, v, mask=inside, eviction_policy="evict_first")


class Launch:
    cache = {}

    def __init__(self, like):
        sms = torch.cuda.get_device_properties(like.device).multi_processor_count
        self.world = min(2 * sms, triton.cdiv(like.numel(), 4096))
        self.sums = like.new_zeros(512)
        self.counter = like.new_zeros(1, dtype=torch.int64)


def run(param, grad, m, v):
    key = (param.numel(), param.device)
    if key not in Launch.cache:
        Launch.cache[key] = Launch(param)
    plan = Launch.cache[key]
    results = (param.new_empty(param.shape), param.new_empty(param.shape), param.new_empty(param.shape))
    adamw_step[(plan.world,)](
        param.contiguous(), grad.contiguous(), m.contiguous(), v.contiguous(), *results, plan.sums, plan.counter,
        param.numel(), max_norm, beta1, beta2, 1 - lr * weight_decay, lr / (1 - beta1**step),
        (1 - beta2**step) ** -0.5, 4096, 512, num_warps=16, maxnreg=64, launch_cooperative_grid=True)
    return results
