import triton
import triton.language as tl

from routing import locate


@triton.jit
def expert_up(X, w_desc, h_desc, TOKEN, COUNT, CAP,
              HID: tl.constexpr, INTER: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    e, row0, count = locate(COUNT, tl.program_id(1), BM)
    if e < 8:
        n0 = tl.program_id(0) * BN
        r = row0 + tl.arange(0, BM)
        tok = tl.load(TOKEN + e * CAP + r, mask=r < count, other=0)
        src = X + tok[:, None] * HID + tl.arange(0, BK)[None, :]
        g = tl.zeros((BM, BN), tl.float32)
        u = tl.zeros((BM, BN), tl.float32)
        for k in range(0, HID, BK):
            a = tl.load(src + k)
            g = tl.dot(a, w_desc.load([e * 2 * INTER + n0, k]).T, g)
            u = tl.dot(a, w_desc.load([e * 2 * INTER + INTER + n0, k]).T, u)
        # round where the bf16 reference rounds
        g = g.to(tl.bfloat16).to(tl.float32)
        act = (g * tl.sigmoid(g)).to(tl.bfloat16).to(tl.float32)
        h_desc.store([e * CAP + row0, n0], (act * u.to(tl.bfloat16).to(tl.float32)).to(tl.bfloat16))


@triton.jit
def expert_down(h_desc, w_desc, y_desc, COUNT, CAP,
                HID: tl.constexpr, INTER: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    e, row0, count = locate(COUNT, tl.program_id(1), BM)
    if e < 8:
        n0 = tl.program_id(0) * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, INTER, BK):
            acc = tl.dot(h_desc.load([e * CAP + row0, k]), w_desc.load([e * HID + n0, k]).T, acc)
        y_desc.store([e * CAP + row0, n0], acc.to(tl.bfloat16))


@triton.jit
def combine(Y, SLOT, SHARE, OUT, T, HID: tl.constexpr, BT: tl.constexpr):
    t = tl.program_id(0) * BT + tl.arange(0, BT)
    col = tl.arange(0, HID)[None, :]
    total = tl.zeros((BT, HID), tl.float32)
    for j in tl.static_range(2):
        slot = tl.load(SLOT + 2 * t + j, mask=t < T, other=-1)[:, None]
        y = tl.load(Y + slot * HID + col, mask=slot >= 0, other=0.0, eviction_policy="evict_first")
        total += y.to(tl.float32) * tl.load(SHARE + slot, mask=slot >= 0, other=0.0)
    tl.store(OUT + t[:, None] * HID + col, total.to(tl.bfloat16), mask=(t < T)[:, None])
