"""Conv 3x3 -> GroupNorm -> Mish -> scale -> MaxPool 2x2.

Mish falls and then rises. So its largest value on a set lies at the set's smallest or
largest point. With scales that are not negative, the convolution only has to keep the
two extremes of each pooling window.

    quad     NHWC half copy, overlapping TMA boxes, keeps extremes.  Even sizes.
    direct   Reads NCHW in TF32, keeps extremes.                     Even sizes.
    full     Keeps the whole convolution.                            Any size or scale.

The convolution's bias is left out of the stored values. It goes into the statistics
and the final shift.
"""

from types import SimpleNamespace

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SCHEDULES = {
    "quad": SimpleNamespace(rows=2, cols=32, steps=4, warps=4, stages=2),
    "direct": SimpleNamespace(windows=32, warps=4, stages=2),
    "full": SimpleNamespace(pixels=128, warps=4, stages=2),
}
FINISH_BLOCK = 256


@triton.jit
def _mish(z):
    # tanh(softplus(z)) = n / (n + 2), where n = e^z (e^z + 2)
    e = tl.exp(tl.minimum(z, 20.0))
    n = e * (e + 2.0)
    return z * tl.fdiv(n, n + 2.0)


@triton.jit
def _write_moments(
    moments_ptr,
    image,
    part,
    parts,
    first,
    second,
    COUT: tl.constexpr,
):
    at = moments_ptr + (image * parts + part) * (2 * COUT) + tl.arange(0, COUT)
    tl.store(at, first)
    tl.store(at + COUT, second)


@triton.jit
def _group_affine(
    moments_ptr,
    params_ptr,
    image,
    group,
    parts,
    count,
    eps,
    COUT: tl.constexpr,
    PER_GROUP: tl.constexpr,
):
    """Gives a, b and the scale, where a * conv + b is the normalized value."""
    ch = group * PER_GROUP + tl.arange(0, PER_GROUP)
    first = tl.zeros((16, PER_GROUP), tl.float32)
    second = tl.zeros((16, PER_GROUP), tl.float32)
    for p0 in range(0, parts, 16):
        part = p0 + tl.arange(0, 16)[:, None]
        at = moments_ptr + (image * parts + part) * (2 * COUT) + ch[None, :]
        first += tl.load(at, mask=part < parts, other=0.0)
        second += tl.load(at + COUT, mask=part < parts, other=0.0)
    raw_mean = tl.sum(first, 0) / count
    within = tl.sum(second, 0) / count - raw_mean * raw_mean
    bias = tl.load(params_ptr + ch)
    mean = tl.sum(raw_mean + bias) / PER_GROUP
    between = raw_mean + bias - mean
    variance = tl.sum(within + between * between) / PER_GROUP
    a = tl.load(params_ptr + COUT + ch) * tl.rsqrt(variance + eps)
    b = tl.load(params_ptr + 2 * COUT + ch) + (bias - mean) * a
    return a[:, None], b[:, None], tl.load(params_ptr + 3 * COUT + ch)[:, None]


# quad ------------------------------------------------------------------------


@triton.jit
def _channels_last_half(
    x_ptr,
    packed_ptr,
    AREA: tl.constexpr,
    CIN: tl.constexpr,
    BLOCK: tl.constexpr,
):
    image = tl.program_id(1)
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    c = tl.arange(0, CIN)[None, :]
    values = tl.load(x_ptr + (image * CIN + c) * AREA + pixel, mask=pixel < AREA)
    tl.store(
        packed_ptr + (image * AREA + pixel) * CIN + c,
        values.to(tl.float16),
        mask=pixel < AREA,
    )


@triton.jit
def _patch_row(
    desc,
    pair,
    col,
    ROW: tl.constexpr,
    WINDOWS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    box = desc.load([pair + ROW // 2, ROW % 2, col, 0])
    return tl.trans(tl.reshape(box, (WINDOWS, DEPTH)))


@triton.jit
def _conv_quad(
    patch_desc,
    weight_ptr,
    high_ptr,
    low_ptr,
    moments_ptr,
    PH: tl.constexpr,
    PW: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    STEPS: tl.constexpr,
):
    # A window reads a 4x4 patch. One row of it is 4 * CIN contiguous halves.
    DEPTH: tl.constexpr = 4 * CIN
    WINDOWS: tl.constexpr = ROWS * COLS
    STRIPS: tl.constexpr = (PW + COLS - 1) // COLS
    SLAB: tl.constexpr = COUT * DEPTH
    part = tl.program_id(0)
    image = tl.program_id(1)
    col0 = (part % STRIPS) * COLS
    row0 = (part // STRIPS) * (ROWS * STEPS)

    ch = tl.arange(0, COUT)
    w_at = weight_ptr + ch[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    left0 = tl.load(w_at)
    left1 = tl.load(w_at + SLAB)
    left2 = tl.load(w_at + 2 * SLAB)
    right0 = tl.load(w_at + 3 * SLAB)
    right1 = tl.load(w_at + 4 * SLAB)
    right2 = tl.load(w_at + 5 * SLAB)

    window = tl.arange(0, WINDOWS)
    px = col0 + window % COLS
    first = tl.zeros((COUT,), tl.float32)
    second = tl.zeros((COUT,), tl.float32)
    for step in range(STEPS):
        top = row0 + step * ROWS
        pair = image * (PH + 1) + top
        p0 = _patch_row(patch_desc, pair, col0, 0, WINDOWS, DEPTH)
        p1 = _patch_row(patch_desc, pair, col0, 1, WINDOWS, DEPTH)
        p2 = _patch_row(patch_desc, pair, col0, 2, WINDOWS, DEPTH)
        p3 = _patch_row(patch_desc, pair, col0, 3, WINDOWS, DEPTH)

        nw = tl.dot(left2, p2, tl.dot(left1, p1, tl.dot(left0, p0)))
        ne = tl.dot(right2, p2, tl.dot(right1, p1, tl.dot(right0, p0)))
        sw = tl.dot(left2, p3, tl.dot(left1, p2, tl.dot(left0, p1)))
        se = tl.dot(right2, p3, tl.dot(right1, p2, tl.dot(right0, p1)))

        py = top + window // COLS
        live = ((py < PH) & (px < PW))[None, :]
        first += tl.sum(tl.where(live, nw + ne + sw + se, 0.0), 1)
        second += tl.sum(tl.where(live, nw * nw + ne * ne + sw * sw + se * se, 0.0), 1)
        high = tl.maximum(tl.maximum(nw, ne), tl.maximum(sw, se))
        low = tl.minimum(tl.minimum(nw, ne), tl.minimum(sw, se))
        at = (image * COUT + ch)[:, None] * (PH * PW) + (py * PW + px)[None, :]
        tl.store(high_ptr + at, high.to(tl.float16), mask=live)
        tl.store(low_ptr + at, low.to(tl.float16), mask=live)

    _write_moments(moments_ptr, image, part, tl.num_programs(0), first, second, COUT)


# direct ----------------------------------------------------------------------


@triton.jit
def _conv_direct(
    x_ptr,
    weight_ptr,
    high_ptr,
    low_ptr,
    moments_ptr,
    height,
    width,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    WINDOWS: tl.constexpr,
):
    # Four neighbouring columns of the accumulator are one pooling window.
    part = tl.program_id(0)
    image = tl.program_id(1)
    pw = (width - 2) // 2
    pooled = (height - 2) // 2 * pw
    j = tl.arange(0, 4 * WINDOWS)
    window = part * WINDOWS + j // 4
    corner = (window // pw * 2 + j % 4 // 2) * width + window % pw * 2 + j % 2
    c = tl.arange(0, CIN)
    ch = tl.arange(0, COUT)
    x_at = x_ptr + (image * CIN + c)[:, None] * (height * width) + corner[None, :]
    w_at = weight_ptr + ch[:, None] * CIN + c[None, :]

    acc = tl.zeros((COUT, 4 * WINDOWS), tl.float32)
    for t in range(9):
        patch = tl.load(
            x_at + (t // 3) * width + t % 3,
            mask=window[None, :] < pooled,
            other=0.0,
        )
        acc = tl.dot(tl.load(w_at + t * COUT * CIN), patch, acc)

    _write_moments(
        moments_ptr,
        image,
        part,
        tl.num_programs(0),
        tl.sum(acc, 1),
        tl.sum(acc * acc, 1),
        COUT,
    )
    quads = tl.reshape(acc, (COUT, WINDOWS, 4))
    slot = part * WINDOWS + tl.arange(0, WINDOWS)[None, :]
    at = (image * COUT + ch)[:, None] * pooled + slot
    tl.store(high_ptr + at, tl.max(quads, 2).to(tl.float16), mask=slot < pooled)
    tl.store(low_ptr + at, tl.min(quads, 2).to(tl.float16), mask=slot < pooled)


@triton.jit
def _finish_extremes(
    high_ptr,
    low_ptr,
    moments_ptr,
    params_ptr,
    out_ptr,
    pooled,
    parts,
    count,
    eps,
    COUT: tl.constexpr,
    PER_GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
):
    group = tl.program_id(1)
    image = tl.program_id(2)
    slot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    ch = group * PER_GROUP + tl.arange(0, PER_GROUP)[:, None]
    at = (image * COUT + ch) * pooled + slot
    high = tl.load(high_ptr + at, mask=slot < pooled, other=0.0).to(tl.float32)
    low = tl.load(low_ptr + at, mask=slot < pooled, other=0.0).to(tl.float32)
    a, b, scale = _group_affine(
        moments_ptr, params_ptr, image, group, parts, count, eps, COUT, PER_GROUP
    )
    best = tl.maximum(_mish(a * high + b), _mish(a * low + b))
    tl.store(out_ptr + at, best * scale, mask=slot < pooled)


# full ------------------------------------------------------------------------


@triton.jit
def _conv_full(
    x_ptr,
    weight_ptr,
    conv_ptr,
    moments_ptr,
    height,
    width,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    PIXELS: tl.constexpr,
):
    part = tl.program_id(0)
    image = tl.program_id(1)
    area = (height - 2) * (width - 2)
    pixel = part * PIXELS + tl.arange(0, PIXELS)[None, :]
    c = tl.arange(0, CIN)
    ch = tl.arange(0, COUT)[:, None]
    origin = pixel + 2 * (pixel // (width - 2))
    x_at = x_ptr + (image * CIN + c[:, None]) * (height * width) + origin
    acc = tl.zeros((COUT, PIXELS), tl.float32)
    for ky in range(3):
        for kx in tl.static_range(3):
            w = tl.load(weight_ptr + ((ky * 3 + kx) * COUT + ch) * CIN + c[None, :])
            patch = tl.load(x_at + ky * width + kx, mask=pixel < area, other=0.0)
            acc = tl.dot(w, patch, acc)
    tl.store(conv_ptr + (image * COUT + ch) * area + pixel, acc, mask=pixel < area)
    _write_moments(
        moments_ptr,
        image,
        part,
        tl.num_programs(0),
        tl.sum(acc, 1),
        tl.sum(acc * acc, 1),
        COUT,
    )


@triton.jit
def _finish_full(
    conv_ptr,
    moments_ptr,
    params_ptr,
    out_ptr,
    conv_h,
    conv_w,
    parts,
    count,
    eps,
    COUT: tl.constexpr,
    PER_GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
):
    group = tl.program_id(1)
    image = tl.program_id(2)
    pw = conv_w // 2
    pooled = conv_h // 2 * pw
    slot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    plane = image * COUT + group * PER_GROUP + tl.arange(0, PER_GROUP)[:, None]
    a, b, scale = _group_affine(
        moments_ptr, params_ptr, image, group, parts, count, eps, COUT, PER_GROUP
    )
    corner = conv_ptr + (plane * conv_h + slot // pw * 2) * conv_w + slot % pw * 2
    best = tl.full((PER_GROUP, BLOCK), float("-inf"), tl.float32)
    for i in tl.static_range(4):
        v = tl.load(corner + (i // 2) * conv_w + i % 2, mask=slot < pooled, other=0.0)
        best = tl.maximum(best, _mish(a * v + b) * scale)
    tl.store(out_ptr + plane * pooled + slot, best, mask=slot < pooled)


# host ------------------------------------------------------------------------


def _pack(model):
    weight = model.conv.weight.detach()
    cout, cin = weight.shape[:2]
    rows = weight.permute(2, 0, 3, 1)  # ky, out, kx, in
    quad = weight.new_zeros(2, 3, cout, 4, cin)
    quad[0, :, :, :3] = rows
    quad[1, :, :, 1:] = rows
    # The tensor cores cut float32 down to TF32. Round the weights first.
    bits = weight.permute(2, 3, 0, 1).contiguous().view(torch.int32)
    taps = ((bits + 0x1000) & -0x2000).view(torch.float32)
    vectors = (model.conv.bias, model.norm.weight, model.norm.bias, model.scale)
    return SimpleNamespace(
        quad=quad.half(),
        taps=taps,
        params=torch.stack([v.detach().reshape(-1) for v in vectors]),
        extremes_suffice=bool((model.scale >= 0).all()),
        cin=cin,
        cout=cout,
        groups=model.norm.num_groups,
        eps=model.norm.eps,
    )


def _prepare(x, pack):
    n, cin, height, width = x.shape
    job = SimpleNamespace(ph=(height - 2) // 2, pw=(width - 2) // 2)
    job.count = float((height - 2) * (width - 2))
    pooled = job.ph * job.pw
    if height % 2 or width % 2 or not pack.extremes_suffice:
        job.kind = "full"
    elif job.pw >= 24 and n * pooled >= 8192 and cin == 16:
        job.kind = "quad"
    else:
        job.kind = "direct"
    s = job.schedule = SCHEDULES[job.kind]

    if job.kind == "full":
        job.parts = triton.cdiv(int(job.count), s.pixels)
        job.conv = x.new_empty(n, pack.cout, height - 2, width - 2)
    else:
        job.high = x.new_empty(n, pack.cout, pooled, dtype=torch.float16)
        job.low = torch.empty_like(job.high)
    if job.kind == "direct":
        job.parts = triton.cdiv(pooled, s.windows)
    if job.kind == "quad":
        job.parts = triton.cdiv(job.ph, s.rows * s.steps) * triton.cdiv(job.pw, s.cols)
        job.packed = x.new_empty(n, height, width, cin, dtype=torch.float16)
        job.desc = TensorDescriptor(
            job.packed,
            [n * height // 2, 2, job.pw, 4 * cin],
            [2 * width * cin, width * cin, 2 * cin, 1],
            [s.rows, 1, s.cols, 4 * cin],
        )
    job.moments = x.new_empty(n, job.parts, 2, pack.cout)
    return job


def _run_quad(x, pack, job):
    n, _, height, width = x.shape
    s = job.schedule
    _channels_last_half[(triton.cdiv(height * width, 256), n)](
        x,
        job.packed,
        AREA=height * width,
        CIN=pack.cin,
        BLOCK=256,
    )
    _conv_quad[(job.parts, n)](
        job.desc,
        pack.quad,
        job.high,
        job.low,
        job.moments,
        PH=job.ph,
        PW=job.pw,
        CIN=pack.cin,
        COUT=pack.cout,
        ROWS=s.rows,
        COLS=s.cols,
        STEPS=s.steps,
        num_warps=s.warps,
        num_stages=s.stages,
    )


def _run_direct(x, pack, job):
    _conv_direct[(job.parts, x.shape[0])](
        x,
        pack.taps,
        job.high,
        job.low,
        job.moments,
        x.shape[2],
        x.shape[3],
        CIN=pack.cin,
        COUT=pack.cout,
        WINDOWS=job.schedule.windows,
        num_warps=job.schedule.warps,
        num_stages=job.schedule.stages,
    )


def _run_full(x, pack, job):
    _conv_full[(job.parts, x.shape[0])](
        x,
        pack.taps,
        job.conv,
        job.moments,
        x.shape[2],
        x.shape[3],
        CIN=pack.cin,
        COUT=pack.cout,
        PIXELS=job.schedule.pixels,
        num_warps=job.schedule.warps,
        num_stages=job.schedule.stages,
    )


CONVOLUTIONS = {"quad": _run_quad, "direct": _run_direct, "full": _run_full}


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)
        self.reset_caches()

    def reset_caches(self):
        self.pack = None
        self.jobs = {}

    def forward(self, x):
        if self.pack is None:
            self.pack = _pack(self)
        pack = self.pack
        x = x.contiguous()
        if x.shape not in self.jobs:
            self.jobs[x.shape] = _prepare(x, pack)
        job = self.jobs[x.shape]
        CONVOLUTIONS[job.kind](x, pack, job)

        n = x.shape[0]
        out = x.new_empty(n, pack.cout, job.ph, job.pw)
        grid = (triton.cdiv(job.ph * job.pw, FINISH_BLOCK), pack.groups, n)
        if job.kind == "full":
            _finish_full[grid](
                job.conv,
                job.moments,
                pack.params,
                out,
                x.shape[2] - 2,
                x.shape[3] - 2,
                job.parts,
                job.count,
                pack.eps,
                COUT=pack.cout,
                PER_GROUP=pack.cout // pack.groups,
                BLOCK=FINISH_BLOCK,
            )
        else:
            _finish_extremes[grid](
                job.high,
                job.low,
                job.moments,
                pack.params,
                out,
                job.ph * job.pw,
                job.parts,
                job.count,
                pack.eps,
                COUT=pack.cout,
                PER_GROUP=pack.cout // pack.groups,
                BLOCK=FINISH_BLOCK,
                num_stages=1,
            )
        return out


if __name__ == "__main__":
    import torch.nn.functional as F

    @torch.no_grad()
    def compare(model, *shape):
        x = torch.randn(shape, device="cuda")
        want = F.max_pool2d(F.mish(model.norm(model.conv(x))) * model.scale, 2)
        torch.testing.assert_close(model(x), want, atol=1e-2, rtol=1e-2)
        print(shape, model.jobs[x.shape].kind, "ok")

    model = ModelNew(16, 64, 8).cuda()
    model.norm.weight.data.normal_()
    compare(model, 64, 16, 66, 66)
    compare(model, 9, 16, 52, 84)
    compare(model, 3, 16, 22, 30)
    compare(model, 2, 16, 9, 12)

    model.scale.data[::3].neg_()
    model.reset_caches()
    compare(model, 3, 16, 22, 30)
