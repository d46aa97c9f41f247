import torch
import torch.nn as nn
import triton
import triton.language as tl

# Each program walks down a strip of the image. Every input row is expanded at three
# shifts on the tensor cores and feeds three rolling half-precision row sums.


@triton.jit
def channels_last(X, XT, Pool, area, C: tl.constexpr, E: tl.constexpr):
    n = tl.program_id(1)
    if tl.program_id(0) == 0:
        tl.store(Pool + n * E + tl.arange(0, E), 0.0)
    p = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    c = tl.arange(0, C)[None, :]
    v = tl.load(X + (n * C + c) * area + p, mask=p < area)
    tl.store(XT + (n * area + p) * C + c, v, mask=p < area)


@triton.jit
def clip6(v):
    return tl.inline_asm_elementwise(
        """{
        .reg .b32 lo, hi, t;
        mov.b32 lo, 0;
        mov.b32 hi, 0x46004600;
        max.f16x2 t, $1, lo;
        min.f16x2 $0, t, hi;
        }""",
        "=r,r",
        [v],
        dtype=tl.float16,
        is_pure=True,
        pack=2,
    )


@triton.jit
def expanded(line, col, row_ok, w, b, W: tl.constexpr, C: tl.constexpr):
    ok = (col >= 0) & (col < W) & row_ok
    x = tl.load(line + col * C, mask=ok, other=0.0)
    e = clip6(tl.dot(x, w, out_dtype=tl.float16) + b)
    return tl.where(ok, e, tl.zeros_like(e))


@triton.jit
def strip(
    XT,
    We,
    Be,
    Wd,
    Bd,
    Hid,
    Pool,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    ROWS: tl.constexpr,
):
    ACROSS: tl.constexpr = (W + 63) // 64
    chan = tl.program_id(0) * 32 + tl.arange(0, 32)
    e = chan[None, :]
    top = tl.program_id(1) // ACROSS * ROWS
    col = tl.program_id(1) % ACROSS * 64 + tl.arange(0, 64)[:, None]
    n = tl.program_id(2)
    c = tl.arange(0, C)
    w = tl.load(We + e * C + c[:, None])
    b = tl.load(Be + e)
    k = Wd + e * 9
    k0, k1, k2 = tl.load(k), tl.load(k + 1), tl.load(k + 2)
    k3, k4, k5 = tl.load(k + 3), tl.load(k + 4), tl.load(k + 5)
    k6, k7, k8 = tl.load(k + 6), tl.load(k + 7), tl.load(k + 8)
    bd = tl.load(Bd + e)
    near = tl.zeros((64, 32), tl.float16)
    far = tl.zeros((64, 32), tl.float16)
    pooled = tl.zeros((64, 32), tl.float16)
    for i in range(ROWS + 2):
        y = top + i - 1
        row_ok = (y >= 0) & (y < H)
        line = XT + (n * H + y) * W * C + c[None, :]
        l = expanded(line, col - 1, row_ok, w, b, W, C)
        m = expanded(line, col, row_ok, w, b, W, C)
        r = expanded(line, col + 1, row_ok, w, b, W, C)
        d = near + l * k6 + m * k7 + r * k8
        near = far + l * k3 + m * k4 + r * k5
        far = bd + l * k0 + m * k1 + r * k2
        # six times hardswish; the sixth is applied with the gate
        act = d * clip6((d + 3.0).to(tl.float16))
        done = (col < W) & (i >= 2) & (y <= H)
        tl.store(Hid + ((n * H + y - 1) * W + col) * E + e, act, mask=done)
        pooled += tl.where(done, act, tl.zeros_like(act))
    tl.atomic_add(Pool + n * E + chan, tl.sum(pooled.to(tl.float32), 0), sem="relaxed")


@triton.jit
def gated_project(Hid, Pool, Ws, Bs, Wp, Bp, X, Y, area, C: tl.constexpr, E: tl.constexpr):
    n = tl.program_id(1)
    e = tl.arange(0, E)
    c = tl.arange(0, C)
    mean = tl.load(Pool + n * E + e) / (6.0 * area)
    s = tl.sum(tl.load(Ws + e[:, None] * E + e[None, :]).to(tl.float32) * mean[None, :], 1)
    gate = tl.sigmoid(s + tl.load(Bs + e).to(tl.float32)) / 6.0
    wp = tl.load(Wp + c[None, :] * E + e[:, None]).to(tl.float32)
    wp = (wp * gate[:, None]).to(tl.float16)
    bp = tl.load(Bp + c)[None, :]
    for i in range(5):
        p = (tl.program_id(0) * 5 + i) * 64 + tl.arange(0, 64)[:, None]
        h = tl.load(Hid + (n * area + p) * E + e[None, :], mask=p < area, other=0.0)
        at = (n * C + c[None, :]) * area + p
        y = tl.dot(h, wp, out_dtype=tl.float16) + bp
        tl.store(Y + at, y + tl.load(X + at, mask=p < area), mask=p < area)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        f16 = torch.float16
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=f16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=f16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=f16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=f16)

    def forward(self, x):
        x = x.contiguous()
        n, c, h, w = x.shape
        e = self.expand.out_channels
        area = h * w
        xt, y = torch.empty_like(x), torch.empty_like(x)
        hid = x.new_empty(n * area * e)
        pool = x.new_empty(n * e, dtype=torch.float32)
        channels_last[(triton.cdiv(area, 128), n)](x, xt, pool, area, c, e)
        ex, dw, sq, pr = self.expand, self.depthwise, self.squeeze, self.project
        strip[(e // 32, triton.cdiv(h, 14) * triton.cdiv(w, 64), n)](
            xt, ex.weight, ex.bias, dw.weight, dw.bias, hid, pool, h, w, c, e, 14
        )
        gated_project[(triton.cdiv(area, 320), n)](
            hid, pool, sq.weight, sq.bias, pr.weight, pr.bias, x, y, area, c, e
        )
        return y
