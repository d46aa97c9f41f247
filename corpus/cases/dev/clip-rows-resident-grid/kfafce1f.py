"""Row clipping with a resident grid: a few programs per SM stride over all the rows."""

import functools

import torch
import triton
import triton.language as tl
from task import input_t, output_t

PROGRAMS_PER_SM = 4


@functools.cache
def resident_programs(device):
    if device.type != "cuda":
        return PROGRAMS_PER_SM
    return PROGRAMS_PER_SM * torch.cuda.get_device_properties(device).multi_processor_count


@triton.jit
def clip_resident(source, target, n_rows, n_cols, limit, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)
    used = lanes < n_cols
    for row in tl.range(tl.program_id(0), n_rows, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * n_cols + lanes
        values = tl.load(source + at, mask=used, other=0.0)
        length = tl.sqrt(tl.sum(values * values))
        # Rows within the limit are multiplied by exactly one.
        factor = tl.where(length > limit, limit / tl.maximum(length, limit), 1.0)
        tl.store(target + at, values * factor, mask=used)


def custom_kernel(data: input_t) -> output_t:
    x, max_norm = data
    n_rows, n_cols = x.shape
    clipped = torch.empty_like(x)
    programs = min(n_rows, resident_programs(x.device))
    lanes = max(1024, triton.next_power_of_2(n_cols))
    clip_resident[(programs,)](x, clipped, n_rows, n_cols, float(max_norm), LANES=lanes, num_warps=8)
    return clipped
