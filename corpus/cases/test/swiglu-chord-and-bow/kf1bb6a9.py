import torch
import triton
import triton.language as tl
from task import input_t, output_t

SPAN = 1024
SPANS_PER_PROGRAM = 2


@triton.jit
def inverse_of_one_plus(e):
    """1 / (1 + e) on [0, 1]: the chord between the ends, plus a bow that vanishes at both."""
    bow = -0.154710785 * e + 0.386781305
    bow = bow * e - 0.488046438
    chord = 1.0 - 0.5 * e
    return chord + (e - e * e) * bow


@triton.jit
def silu(g):
    # One special-function call per element; sigmoid(-t) = exp(-t) * sigmoid(t).
    e = tl.exp2(-1.4426950408889634 * tl.abs(g))
    upper = inverse_of_one_plus(e)
    return g * tl.where(g < 0.0, e * upper, upper)


@triton.jit
def gated_product(gate_ptr, up_ptr, out_ptr, total, SPAN: tl.constexpr, SPANS: tl.constexpr, WHOLE: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * (SPAN * SPANS)
    for s in tl.static_range(SPANS):
        i = first + s * SPAN + tl.arange(0, SPAN)
        if WHOLE:
            g = tl.load(gate_ptr + i)
            u = tl.load(up_ptr + i)
            tl.store(out_ptr + i, silu(g) * u)
        else:
            inside = i < total
            g = tl.load(gate_ptr + i, mask=inside, other=0.0)
            u = tl.load(up_ptr + i, mask=inside, other=0.0)
            tl.store(out_ptr + i, silu(g) * u, mask=inside)


def custom_kernel(data: input_t) -> output_t:
    gate, up = data
    if gate.shape != up.shape:
        raise ValueError("gate and up must have one shape")
    out = torch.empty_like(gate)
    total = gate.numel()
    per_program = SPAN * SPANS_PER_PROGRAM
    gated_product[(triton.cdiv(total, per_program),)](
        gate,
        up,
        out,
        total,
        SPAN=SPAN,
        SPANS=SPANS_PER_PROGRAM,
        WHOLE=total % per_program == 0,
        num_warps=4,
    )
    return out
