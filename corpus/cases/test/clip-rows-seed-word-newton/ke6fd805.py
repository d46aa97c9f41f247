import torch
import triton
import triton.language as tl

# One byte for each slot of a double octave: 256 / sqrt(r) near the slot's middle.
SEEDS = tl.constexpr(0xBBC9DAF2848E9AAB)
SLOT_BITS = tl.constexpr(3)


@triton.jit
def rsqrt_from_seed(s):
    bits = s.to(tl.int32, bitcast=True)
    quads = ((bits >> 23) - 127) >> 1
    r = (bits - (quads << 24)).to(tl.float32, bitcast=True)
    # The slot is read from the exponent's last bit downwards.
    slot = (bits & 0x00FFFFFF) >> (24 - SLOT_BITS)
    table = tl.full((), SEEDS, tl.uint64)
    y = ((table >> (8 * slot).to(tl.uint64)) & 255).to(tl.float32)
    # Two Newton steps; the second one's constants also undo the seed's scale.
    y = y * (196608.0 - r * y * y)
    y = y * (4.48145628e-08 - 1.3333671e-23 * (r * y * y))
    return y * ((127 - quads) << 23).to(tl.float32, bitcast=True)


@triton.jit
def clip_kernel(source, target, length, limit, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)
    valid = lanes < length
    offset = tl.program_id(0).to(tl.int64) * length + lanes
    row = tl.load(source + offset, mask=valid, other=0.0)

    # Measured in units of the largest entry, so that tiny rows don't underflow.
    unit = tl.maximum(tl.max(tl.abs(row), axis=0), 1.0e-36)
    scaled = row * (1.0 / unit)
    squares = tl.maximum(tl.sum(scaled * scaled, axis=0), 1.0e-20)

    shrink = tl.minimum(limit / unit * rsqrt_from_seed(squares), 1.0)
    tl.store(target + offset, row * shrink, mask=valid)


def run(x, max_norm):
    count, length = x.shape
    clipped = torch.empty_like(x)
    lanes = max(128, triton.next_power_of_2(length))
    clip_kernel[(count,)](
        x,
        clipped,
        length,
        float(max_norm),
        LANES=lanes,
        num_warps=4 if lanes <= 2048 else 8,
    )
    return clipped
