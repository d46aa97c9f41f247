"""W4A16 GEMV. Gluon pins one element to each thread, so inline PTX can drive mma.sync directly.

A lane loads 16 bytes of a weight row. Nibbles unpack as the pairs (0,4) (1,5) (2,6) (3,7),
and x is permuted to match. The sum over k does not care about the order.
"""
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


def _word_asm():
    # $0-3 result, $4 and $5 the words of rows g and g + 8, $6-9 eight activations, $10-13 accumulator
    text = ["{", ".reg .b32 a<8>, b<4>, u, v, bias, sixteenth, shift;", ".reg .f32 t<4>;",
            "mov.b32 bias, 0x64086408;", "mov.b32 sixteenth, 0x2c002c00;", "mov.b32 shift, 0xd480d480;",
            "shr.u32 u, $4, 8;", "shr.u32 v, $5, 8;"]
    for base, pair in ((0, ("$4", "$5")), (4, ("u", "v"))):
        for row, word in enumerate(pair):
            low, high = f"a{base + row}", f"a{base + row + 2}"
            text += [f"lop3.b32 {low}, {word}, 0x000f000f, 0x64006400, 0xea;",
                     f"lop3.b32 {high}, {word}, 0x00f000f0, 0x64006400, 0xea;",
                     f"sub.f16x2 {low}, {low}, bias;",
                     f"fma.rn.f16x2 {high}, {high}, sixteenth, shift;"]
    mma = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    text += ["prmt.b32 b0, $6, $8, 0x5410;", "prmt.b32 b1, $6, $8, 0x7632;",
             "prmt.b32 b2, $7, $9, 0x5410;", "prmt.b32 b3, $7, $9, 0x7632;",
             mma + " {t0,t1,t2,t3}, {a0,a1,a2,a3}, {b0,b1}, {$10,$11,$12,$13};",
             mma + " {$0,$1,$2,$3}, {a4,a5,a6,a7}, {b2,b3}, {t0,t1,t2,t3};", "}"]
    return "\n".join(text)


WORD_ASM = gl.constexpr(_word_asm())


@gluon.jit
def word_mma(upper, lower, x, c):
    return gl.inline_asm_elementwise(
        WORD_ASM, "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f",
        [upper, lower, x[0], x[1], x[2], x[3], c[0], c[1], c[2], c[3]],
        dtype=(gl.float32, gl.float32, gl.float32, gl.float32), is_pure=False, pack=1)


@gluon.jit
def stream16(ptr):
    return gl.inline_asm_elementwise(
        "ld.global.nc.L1::no_allocate.L2::256B.v4.b32 {$0,$1,$2,$3}, [$4];", "=r,=r,=r,=r,l", [ptr.to(gl.int64)],
        dtype=(gl.int32, gl.int32, gl.int32, gl.int32), is_pure=False, pack=1)


@gluon.jit
def cached16(ptr):
    return gl.inline_asm_elementwise(
        "ld.global.nc.v4.b32 {$0,$1,$2,$3}, [$4];", "=r,=r,=r,=r,l", [ptr.to(gl.int64)],
        dtype=(gl.int32, gl.int32, gl.int32, gl.int32), is_pure=True, pack=1)


@gluon.jit
def grab(W, S, row, quad, group, N: gl.constexpr, GROUPS: gl.constexpr):
    unit = gl.minimum(row, N - 1) * GROUPS + gl.minimum(group, GROUPS - 1)
    w = stream16(W + unit * 16 + quad * 4)
    return w[0], w[1], w[2], w[3], gl.load(S + unit, mask=group < GROUPS, other=0.0)


@gluon.jit
def grab_tile(W, S, row, quad, group, N: gl.constexpr, GROUPS: gl.constexpr):
    return (grab(W, S, row, quad, group, N, GROUPS), grab(W, S, row + 8, quad, group, N, GROUPS),
            grab(W, S, row + 16, quad, group, N, GROUPS), grab(W, S, row + 24, quad, group, N, GROUPS))


@gluon.jit
def rescale(total, c, upper_scale, lower_scale):
    su = upper_scale.to(gl.float32)
    sl = lower_scale.to(gl.float32)
    return total[0] + c[0] * su, total[1] + c[1] * su, total[2] + c[2] * sl, total[3] + c[3] * sl


@gluon.jit
def emit(Y, sums, row0, T: gl.constexpr, N: gl.constexpr, L: gl.constexpr):
    lane = gl.arange(0, 32, layout=gl.SliceLayout(0, L))
    for e in gl.static_range(4):
        row = row0 + lane // 4 + (e // 2) * 8
        token = (lane % 4) * 2 + e % 2
        gl.store(Y + token * N + row, gl.sum(sums[e], axis=0).to(gl.float16), mask=(token < T) & (row < N))


@gluon.jit
def gemv(X, W, S, Y, T: gl.constexpr, N: gl.constexpr, GROUPS: gl.constexpr):
    L: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [8, 1], [1, 0])
    ROUNDS: gl.constexpr = (GROUPS + 7) // 8
    origin = gl.zeros([8, 32], gl.int32, L)
    warp = gl.arange(0, 8, layout=gl.SliceLayout(1, L))[:, None] + origin
    lane = gl.arange(0, 32, layout=gl.SliceLayout(0, L))[None, :] + origin
    quad = lane % 4
    row0 = gl.program_id(0) * 32
    row = row0 + lane // 4
    x_row = X + ((lane // 4) % T) * (GROUPS * 128) + quad * 32

    z = gl.zeros([8, 32], gl.float32, L)
    front = (z, z, z, z)
    rear = (z, z, z, z)
    near = grab_tile(W, S, row, quad, warp, N, GROUPS)
    far = grab_tile(W, S, row, quad, warp + 8, N, GROUPS)
    for r in gl.static_range(ROUNDS):
        now = near
        near = far
        if r + 2 < ROUNDS:
            far = grab_tile(W, S, row, quad, warp + (r + 2) * 8, N, GROUPS)
        xs = x_row + gl.minimum(warp + r * 8, GROUPS - 1) * 128
        p = (z, z, z, z)
        q = (z, z, z, z)
        for j in gl.static_range(4):
            act = cached16(xs + j * 8)
            p = word_mma(now[0][j], now[1][j], act, p)
            q = word_mma(now[2][j], now[3][j], act, q)
        front = rescale(front, p, now[0][4], now[1][4])
        rear = rescale(rear, q, now[2][4], now[3][4])
    emit(Y, front, row0, T, N, L)
    emit(Y, rear, row0 + 16, T, N, L)


def custom_kernel(data):
    x, packed, scales = (t.contiguous() for t in data)
    tokens = x.shape[0]
    n, groups = scales.shape
    assert tokens <= 8
    y = x.new_empty((tokens, n))
    gemv[((n + 31) // 32,)](x, packed, scales, y, tokens, n, groups, num_warps=8, maxnreg=128)
    return y
