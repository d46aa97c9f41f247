"""RMSNorm, two rows to a program, with the inverse root evaluated on the FMA pipe."""
import torch
import triton
import triton.language as tl


@triton.jit
def inverse_root(v):
    # v = 4^n * r with r in [0.5, 2), so that v^-0.5 = 2^-n * r^-0.5.
    word = v.to(tl.int32, bitcast=True)
    n = ((word >> 23) - 126) >> 1
    r = (word - (n << 24)).to(tl.float32, bitcast=True)
    d = r - 1.0
    y = (0.0758413598 * d - 0.243139878) * d + 0.318233818
    y = (y * d - 0.270431608) * d + 0.258110404
    y = (y * d - 0.307042748) * d + 0.37578696
    y = (y * d - 0.500230134) * d + 0.99999249
    return y * ((127 - n) << 23).to(tl.float32, bitcast=True)


@triton.jit
def rms_kernel(X, W, Y, rows, cols, eps, STEP: tl.constexpr):
    pair = 2 * tl.program_id(0).to(tl.int64) + tl.arange(0, 2)
    exists = (pair < rows)[:, None]
    origin = pair[:, None] * cols
    lane = tl.arange(0, STEP)[None, :]

    energy = tl.zeros((2, STEP), tl.float32)
    for c in range(0, cols, STEP):
        col = c + lane
        x = tl.load(X + origin + col, mask=exists & (col < cols), other=0.0)
        energy += x * x
    factor = inverse_root(tl.sum(energy, axis=1) / cols + eps)[:, None]

    # The second sweep finds both rows in cache.
    for c in range(0, cols, STEP):
        col = c + lane
        keep = exists & (col < cols)
        x = tl.load(X + origin + col, mask=keep, other=0.0)
        w = tl.load(W + col, mask=col < cols, other=0.0)
        tl.store(Y + origin + col, x * factor * w, mask=keep)


def run(x, weight, eps, out):
    rows, cols = x.shape
    assert weight.shape == (cols,) and out.shape == x.shape
    rms_kernel[((rows + 1) // 2,)](
        x,
        weight,
        out,
        rows,
        cols,
        float(eps),
        STEP=512,
        num_warps=4,
    )
    return out
