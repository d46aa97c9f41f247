import triton
import triton.language as tl


@triton.jit
def expand_to_padded(x, w, b, padded, H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, E: tl.constexpr, T: tl.constexpr):
    img = tl.program_id(1)
    pix = tl.program_id(0) * T + tl.arange(0, T)[:, None]
    c = tl.arange(0, C)
    e = tl.arange(0, E)[None, :]
    a = tl.load(x + (img * C + c[None, :]) * (H * W) + pix, mask=pix < H * W, other=0.0)
    v = tl.dot(a, tl.load(w + e * C + c[:, None])) + tl.load(b + e).to(tl.float32)
    cell = (img * (H + 2) + pix // W + 1) * (W + 2) + pix % W + 1
    tl.store(padded + cell * E + e, tl.clamp(v, 0.0, 6.0).to(tl.float16), mask=pix < H * W)


@triton.jit
def column(ptr, ok, stride: tl.constexpr):
    return (tl.load(ptr, mask=ok, other=0.0), tl.load(ptr + stride, mask=ok, other=0.0),
            tl.load(ptr + 2 * stride, mask=ok, other=0.0))


@triton.jit
def depthwise_sweep(padded, taps, b, hidden, pooled, H: tl.constexpr, W: tl.constexpr, E: tl.constexpr, R: tl.constexpr):
    """Slide a 3x3 register window along R rows. The zero frame removes all edge tests."""
    img = tl.num_programs(1) - 1 - tl.program_id(1)
    y = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    e = tl.arange(0, E)[None, :]
    ok = y < H
    LINE: tl.constexpr = (W + 2) * E
    src = padded + (img * (H + 2) + y) * LINE + e
    dst = hidden + (img * H + y) * (W * E) + e
    wl0, wl1, wl2 = column(taps + e, e < E, 3 * E)
    wm0, wm1, wm2 = column(taps + E + e, e < E, 3 * E)
    wr0, wr1, wr2 = column(taps + 2 * E + e, e < E, 3 * E)
    bias = tl.load(b + e)
    l0, l1, l2 = column(src, ok, LINE)
    m0, m1, m2 = column(src + E, ok, LINE)
    run = tl.zeros((R, E), tl.float32)
    for x in tl.range(0, W, loop_unroll_factor=4):
        r0, r1, r2 = column(src + (x + 2) * E, ok, LINE)
        top = bias + l0 * wl0 + m0 * wm0 + r0 * wr0 + l1 * wl1 + m1 * wm1
        low = r1 * wr1 + l2 * wl2 + m2 * wm2 + r2 * wr2
        s = (top + low).to(tl.float32)
        s *= tl.clamp(s + 3.0, 0.0, 6.0) * (1.0 / 6.0)
        tl.store(dst + x * E, s.to(tl.float16), mask=ok)
        run += s
        l0, l1, l2 = m0, m1, m2
        m0, m1, m2 = r0, r1, r2
    tl.atomic_add(pooled + img * E + tl.arange(0, E), tl.sum(tl.where(ok, run, 0.0), 0), sem="relaxed")


@triton.jit
def gated_weights(pooled, ws, bs, wp, per_image, inv_area, C: tl.constexpr, E: tl.constexpr):
    img = tl.program_id(0)
    e = tl.arange(0, E)
    mean = tl.load(pooled + img * E + e) * inv_area
    logit = tl.sum(tl.load(ws + e[:, None] * E + e[None, :]).to(tl.float32) * mean[None, :], 1)
    gate = tl.sigmoid(logit + tl.load(bs + e).to(tl.float32))
    at = tl.arange(0, C)[:, None] * E + e[None, :]
    tl.store(per_image + img * C * E + at, (tl.load(wp + at).to(tl.float32) * gate[None, :]).to(tl.float16))


@triton.jit
def project_add(hidden, per_image, b, x, out, AREA: tl.constexpr, C: tl.constexpr, E: tl.constexpr, T: tl.constexpr):
    img = tl.program_id(1)
    pix = tl.program_id(0) * T + tl.arange(0, T)[:, None]
    c = tl.arange(0, C)[None, :]
    e = tl.arange(0, E)
    a = tl.load(hidden + (img * AREA + pix) * E + e[None, :], mask=pix < AREA, other=0.0, eviction_policy="evict_first")
    v = tl.dot(a, tl.load(per_image + (img * C + c) * E + e[:, None])) + tl.load(b + c).to(tl.float32)
    at = (img * C + c) * AREA + pix
    tl.store(out + at, v.to(tl.float16) + tl.load(x + at, mask=pix < AREA, other=0.0), mask=pix < AREA)
