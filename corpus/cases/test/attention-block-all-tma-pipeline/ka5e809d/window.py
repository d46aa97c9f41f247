import triton
import triton.language as tl


@triton.jit
def window_attention(qkv, Y, L, scale, D: tl.constexpr, HD: tl.constexpr, WINDOW: tl.constexpr, B: tl.constexpr):
    """Start on the diagonal, where every row has a key, then walk back through the window."""
    col = tl.program_id(0) * HD
    blk = tl.num_programs(1) - 1 - tl.program_id(1)
    row0 = tl.program_id(2) * L + blk * B
    i = tl.arange(0, B)
    lag = i[:, None] - i[None, :]
    q = qkv.load([row0, col])

    s = tl.dot(q, qkv.load([row0, D + col]).T) * scale
    s = tl.where((lag >= 0) & (lag < WINDOW), s, float("-inf"))
    m = tl.max(s, 1)
    p = tl.exp2(s - m[:, None])
    z = tl.sum(p, 1)
    o = tl.dot(p.to(tl.float16), qkv.load([row0, 2 * D + col]))

    for back in range(1, tl.minimum(blk, (WINDOW + B - 2) // B) + 1):
        s = tl.dot(q, qkv.load([row0 - back * B, D + col]).T)
        s = tl.where(lag < WINDOW - back * B, s, float("-inf"))
        m2 = tl.maximum(m, tl.max(s, 1) * scale)
        p = tl.exp2(s * scale - m2[:, None])
        f = tl.exp2(m - m2)
        z = z * f + tl.sum(p, 1)
        o = tl.dot(p.to(tl.float16), qkv.load([row0 - back * B, 2 * D + col]), o * f[:, None])
        m = m2
    tl.store(Y + (row0 + i[:, None]) * D + col + tl.arange(0, HD)[None, :], (o / z[:, None]).to(tl.float16),
             mask=(blk * B + i < L)[:, None])
