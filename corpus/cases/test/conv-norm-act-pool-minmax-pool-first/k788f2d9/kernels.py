import triton
import triton.language as tl


@triton.jit
def to_nhwc_half(X, XT, AREA: tl.constexpr, CI: tl.constexpr, BLOCK: tl.constexpr):
    n = tl.program_id(1)
    p = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    c = tl.arange(0, CI)[None, :]
    v = tl.load(X + (n * CI + c) * AREA + p, mask=p < AREA, eviction_policy="evict_first")
    tl.store(XT + (n * AREA + p) * CI + c, v.to(tl.float16), mask=p < AREA)


@triton.jit
def conv_extremes(XT, TAPS, BIAS, HI, LO, STATS, H: tl.constexpr, W: tl.constexpr,
                  CI: tl.constexpr, CO: tl.constexpr, BP: tl.constexpr):
    """Convolve the four corners of BP pooling windows. Keep their maximum, minimum and moments."""
    PW: tl.constexpr = (W - 2) // 2
    CELLS: tl.constexpr = (H - 2) // 2 * PW
    n = tl.program_id(1)
    cell = tl.program_id(0) * BP + tl.arange(0, BP)
    ok = (cell < CELLS)[None, :]
    co = tl.arange(0, CO)
    ci = tl.arange(0, CI)
    origin = XT + ((n * H + 2 * (cell // PW)) * W + 2 * (cell % PW))[None, :] * CI + ci[:, None]
    w_at = TAPS + co[:, None] * CI + ci[None, :]

    a00 = tl.zeros((CO, BP), tl.float32) + tl.load(BIAS + co)[:, None]
    a01 = a00
    a10 = a00
    a11 = a00
    for ky in range(3):
        for kx in tl.static_range(3):
            w = tl.load(w_at + (ky * 3 + kx) * (CO * CI))
            src = origin + (ky * W + kx) * CI
            a00 = tl.dot(w, tl.load(src, mask=ok, other=0.0), a00)
            a01 = tl.dot(w, tl.load(src + CI, mask=ok, other=0.0), a01)
            a10 = tl.dot(w, tl.load(src + W * CI, mask=ok, other=0.0), a10)
            a11 = tl.dot(w, tl.load(src + (W + 1) * CI, mask=ok, other=0.0), a11)

    dst = (n * CO + co[:, None]) * CELLS + cell[None, :]
    tl.store(HI + dst, tl.maximum(tl.maximum(a00, a01), tl.maximum(a10, a11)).to(tl.float16), mask=ok)
    tl.store(LO + dst, tl.minimum(tl.minimum(a00, a01), tl.minimum(a10, a11)).to(tl.float16), mask=ok)
    record = STATS + ((n * CO + co) * tl.num_programs(0) + tl.program_id(0)) * 2
    tl.store(record, tl.sum(tl.where(ok, a00 + a01 + a10 + a11, 0.0), 1))
    tl.store(record + 1, tl.sum(tl.where(ok, a00 * a00 + a01 * a01 + a10 * a10 + a11 * a11, 0.0), 1))


@triton.jit
def mish(v):
    e = tl.exp(tl.minimum(v, 20.0))
    t = e * (e + 2.0)
    return v * tl.fdiv(t, t + 2.0)


@triton.jit
def finish(HI, LO, STATS, GAMMA, BETA, SCALE, OUT, eps, CELLS: tl.constexpr, CO: tl.constexpr, PER: tl.constexpr,
           RECORDS: tl.constexpr, RP: tl.constexpr, BLOCK: tl.constexpr):
    plane = tl.program_id(0)
    c = plane % CO
    i = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    hi = tl.load(HI + plane * CELLS + i, mask=i < CELLS, other=0.0, eviction_policy="evict_first").to(tl.float32)
    lo = tl.load(LO + plane * CELLS + i, mask=i < CELLS, other=0.0, eviction_policy="evict_first").to(tl.float32)
    r = tl.arange(0, RP)
    record = STATS + (plane // PER * RECORDS + r) * 2
    mean = tl.sum(tl.load(record, mask=r < RECORDS, other=0.0)) / (4 * CELLS * PER)
    square = tl.sum(tl.load(record + 1, mask=r < RECORDS, other=0.0)) / (4 * CELLS * PER)
    a = tl.load(GAMMA + c) * tl.rsqrt(tl.maximum(square - mean * mean, 0.0) + eps)
    b = tl.load(BETA + c) - a * mean
    y = tl.maximum(mish(a * hi + b), mish(a * lo + b)) * tl.load(SCALE + c)
    tl.store(OUT + plane * CELLS + i, y, mask=i < CELLS)
