import triton
import triton.language as tl


@triton.jit
def max_pair(a, b, c, d):
    return tl.maximum(a, c), tl.maximum(b, d)


@triton.jit
def sum_quad(a, b, c, d, e, f, g, h):
    return a + e, b + f, c + g, d + h


@triton.jit
def chunk_stats(student, teacher, stats, vocab, TEMP: tl.constexpr, CHUNK: tl.constexpr):
    token = tl.program_id(1)
    j = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    at = token.to(tl.int64) * vocab + j
    s = tl.load(student + at, mask=j < vocab, other=-1e30, eviction_policy="evict_first").to(tl.float32)
    t = tl.load(teacher + at, mask=j < vocab, other=-1e30, eviction_policy="evict_first").to(tl.float32)
    s_max, t_max = tl.reduce((s, t), 0, max_pair)
    k: tl.constexpr = 1.4426950408889634 / TEMP
    q = tl.exp2(s * k - s_max * k)
    p = tl.exp2(t * k - t_max * k)
    if TEMP == 2.0:
        full = q * q
    else:
        full = tl.exp(s - s_max)
    q_sum, full_sum, p_sum, cross = tl.reduce((q, full, p, p * (t - s)), 0, sum_quad)
    record = stats + (token * tl.num_programs(0) + tl.program_id(0)) * 8
    tl.store(record, s_max)
    tl.store(record + 1, t_max)
    tl.store(record + 2, q_sum)
    tl.store(record + 3, full_sum)
    tl.store(record + 4, p_sum)
    tl.store(record + 5, cross)


@triton.jit
def merge(stats, student, labels, loss, tokens, vocab, chunks,
          TEMP: tl.constexpr, ALPHA: tl.constexpr, IGNORE: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    token = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), tokens - 1)
    c = tl.arange(0, WIDTH)[None, :]
    record = stats + (token[:, None] * chunks + c) * 8
    there = c < chunks
    s_max = tl.load(record, mask=there, other=-1e30)
    t_max = tl.load(record + 1, mask=there, other=-1e30)
    s_top = tl.max(s_max, 1)
    t_top = tl.max(t_max, 1)
    ds = s_max - s_top[:, None]
    wt = tl.exp((t_max - t_top[:, None]) / TEMP)
    q_sum = tl.sum(tl.load(record + 2, mask=there, other=0.0) * tl.exp(ds / TEMP), 1)
    full_sum = tl.sum(tl.load(record + 3, mask=there, other=0.0) * tl.exp(ds), 1)
    p_sum = tl.sum(tl.load(record + 4, mask=there, other=0.0) * wt, 1)
    cross = tl.sum(tl.load(record + 5, mask=there, other=0.0) * wt, 1)
    soft = TEMP * (cross / p_sum + s_top - t_top) + TEMP * TEMP * tl.log(q_sum / p_sum)

    label = tl.load(labels + token)
    target = tl.load(student + token.to(tl.int64) * vocab + label, mask=label != IGNORE, other=0.0).to(tl.float32)
    hard = tl.where(label != IGNORE, s_top + tl.log(full_sum) - target, 0.0)
    tl.store(loss + token, ALPHA * soft + (1.0 - ALPHA) * hard)
