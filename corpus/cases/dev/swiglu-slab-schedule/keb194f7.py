import triton
import triton.language as tl

# Each launch covers at most this many elements, which keeps all offsets in 32 bits.
SLAB = 1 << 30
LANES = 2048


@triton.jit
def gated_silu(gate_ptr, up_ptr, out_ptr, size, LANES: tl.constexpr):
    i = tl.program_id(0) * LANES + tl.arange(0, LANES)
    inside = i < size
    g = tl.load(gate_ptr + i, mask=inside, other=0.0)
    u = tl.load(up_ptr + i, mask=inside, other=0.0)
    decay = tl.exp(-tl.abs(g))
    sigma = tl.where(g >= 0, 1.0, decay) / (1.0 + decay)
    tl.store(out_ptr + i, g * sigma * u, mask=inside)


def slabs(gate, out):
    """Yield the (start, stop) ranges of out that are to be produced."""
    total = gate.numel()
    if out.numel() != total:
        raise ValueError("out must have as many elements as gate")
    for start in range(0, total, SLAB):
        yield start, min(start + SLAB, total)


def run(gate, up, out):
    for start, stop in slabs(gate, out):
        g, u, o = (t.view(-1)[start:stop] for t in (gate, up, out))
        gated_silu[(triton.cdiv(stop - start, LANES),)](g, u, o, stop - start, LANES, num_warps=4)
