import torch
import torch.nn as nn

try:
    import triton
    import triton.language as tl
except ImportError as exc:
    raise RuntimeError("This optimizer step needs Triton.") from exc


@triton.jit
def grid_barrier(gate, n_ctas):
    """gate[0] counts arrivals and gate[1] departures. The last CTA to leave clears both."""
    tl.debug_barrier()
    seen = tl.atomic_add(gate, 1, sem="acq_rel") + 1
    while seen < n_ctas:
        seen = tl.atomic_add(gate, 0, sem="acquire")
    tl.debug_barrier()
    if tl.atomic_add(gate + 1, 1, sem="acq_rel") == n_ctas - 1:
        tl.atomic_xchg(gate, 0)
        tl.atomic_xchg(gate + 1, 0)


@triton.jit
def clip_and_step(
    P,
    G,
    M,
    V,
    P_OUT,
    M_OUT,
    V_OUT,
    slots,
    gate,
    n,
    LR: tl.constexpr,
    B1: tl.constexpr,
    B2: tl.constexpr,
    WD: tl.constexpr,
    CLIP: tl.constexpr,
    C1: tl.constexpr,
    C2: tl.constexpr,
    TILE: tl.constexpr,
    SLOTS: tl.constexpr,
):
    me = tl.program_id(0)
    ctas = tl.num_programs(0)
    lane = tl.arange(0, TILE)
    rounds = tl.cdiv(tl.cdiv(n, TILE), ctas)

    # ---- phase 1: this CTA's share of the squared norm
    sq = tl.zeros([TILE], tl.float32)
    for r in tl.range(0, rounds, num_stages=3):
        i = (r * ctas + me) * TILE + lane
        g = tl.load(G + i, mask=i < n, other=0.0)
        sq = tl.fma(g, g, sq)
    tl.store(slots + me, tl.sum(sq))

    grid_barrier(gate, ctas)

    s = tl.arange(0, SLOTS)
    total = tl.sum(tl.load(slots + s, mask=s < ctas, other=0.0, volatile=True))
    shrink = tl.minimum(CLIP / (tl.sqrt(total) + 1e-6), 1.0)

    # ---- phase 2: the same tiles, newest first
    for r in tl.range(0, rounds, num_stages=2):
        j = ((rounds - 1 - r) * ctas + me) * TILE + lane
        live = j < n
        clipped = tl.load(G + j, mask=live, other=0.0) * shrink
        first = B1 * tl.load(M + j, mask=live, other=0.0) + (1 - B1) * clipped
        second = B2 * tl.load(V + j, mask=live, other=0.0) + (1 - B2) * clipped * clipped
        weight = tl.load(P + j, mask=live, other=0.0)
        direction = first * C1 / (tl.sqrt(second * C2) + 1e-8)
        tl.store(M_OUT + j, first, mask=live)
        tl.store(V_OUT + j, second, mask=live)
        tl.store(P_OUT + j, weight * (1 - LR * WD) - LR * direction, mask=live)


class ModelNew(nn.Module):
    """
    The norm and the update in one cooperative launch.

    Two CTAs run on each SM, so the whole grid is resident and can meet at a barrier.
    """

    TILE = 2048

    def __init__(self, lr, beta1, beta2, weight_decay, max_norm, step):
        super().__init__()
        self.constants = dict(
            LR=float(lr),
            B1=float(beta1),
            B2=float(beta2),
            WD=float(weight_decay),
            CLIP=float(max_norm),
            C1=1.0 / (1.0 - beta1**step),
            C2=1.0 / (1.0 - beta2**step),
        )
        self.scratch = {}

    def scratch_for(self, device):
        if device not in self.scratch:
            resident = 2 * torch.cuda.get_device_properties(device).multi_processor_count
            slots = torch.empty(triton.next_power_of_2(resident), device=device)
            gate = torch.zeros(2, dtype=torch.int32, device=device)
            self.scratch[device] = (resident, slots, gate)
        return self.scratch[device]

    def forward(self, param, grad, m, v):
        assert param.shape == grad.shape == m.shape == v.shape
        inputs = [t.contiguous() for t in (param, grad, m, v)]
        outputs = tuple(torch.empty_like(inputs[0]) for _ in range(3))
        resident, slots, gate = self.scratch_for(param.device)
        n = param.numel()

        clip_and_step[(min(resident, triton.cdiv(n, self.TILE)),)](
            *inputs,
            *outputs,
            slots,
            gate,
            n,
            **self.constants,
            TILE=self.TILE,
            SLOTS=slots.numel(),
            num_warps=8,
            launch_cooperative_grid=True,
        )
        return outputs
