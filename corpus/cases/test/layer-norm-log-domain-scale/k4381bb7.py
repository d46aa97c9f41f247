import torch
import triton
import triton.language as tl
from task import input_t, output_t


@triton.jit
def minus_half_log2(v):
    raw = v.to(tl.int32, bitcast=True)
    octave = ((raw >> 23) - 127).to(tl.float32)
    u = ((raw & 0x007FFFFF) | 0x3F800000).to(tl.float32, bitcast=True) - 1.0
    s = -0.0231886767 * u + 0.098125957
    s = s * u - 0.208791167
    s = s * u + 0.354829401
    s = s * u - 0.720982611
    return s * u - 0.5 * octave


@triton.jit
def two_to_the(z):
    whole = tl.floor(z)
    part = z - whole
    m = 0.0135341659 * part + 0.0520117506
    m = m * part + 0.241442353
    m = m * part + 0.693004012
    m = m * part + 1.00000262
    return (m.to(tl.int32, bitcast=True) + (whole.to(tl.int32) << 23)).to(tl.float32, bitcast=True)


@triton.jit
def layer_norm_fwd(x_ptr, gamma_ptr, beta_ptr, y_ptr, n_rows, width, eps, PAD: tl.constexpr):
    idx = tl.arange(0, PAD)
    ok = idx < width
    # The affine parameters stay in registers for all of this program's rows.
    gamma = tl.load(gamma_ptr + idx, mask=ok, other=0.0)
    beta = tl.load(beta_ptr + idx, mask=ok, other=0.0)

    for row in range(tl.program_id(0), n_rows, tl.num_programs(0)):
        where = idx.to(tl.int64) + tl.cast(row, tl.int64) * width
        values = tl.load(x_ptr + where, mask=ok, other=0.0)
        centred = tl.where(ok, values - tl.sum(values, 0) / width, 0.0)
        variance = tl.sum(centred * centred, 0) / width
        # 1 / sqrt(v) = 2^(-log2(v) / 2)
        rstd = two_to_the(minus_half_log2(variance + eps))
        tl.store(y_ptr + where, centred * rstd * gamma + beta, mask=ok)


MAX_PROGRAMS = 1056


def custom_kernel(data: input_t) -> output_t:
    x, weight, bias, eps = data
    n_rows, width = x.shape
    y = torch.empty_like(x)
    pad = triton.next_power_of_2(max(width, 64))
    layer_norm_fwd[(min(n_rows, MAX_PROGRAMS),)](
        x, weight, bias, y, n_rows, width, eps, PAD=pad, num_warps=16 if pad > 4096 else 8
    )
    return y
