import torch
import triton
import triton.language as tl
from task import input_t, output_t


@triton.jit
def _rows(ptr, start, seq, HD: tl.constexpr, N: tl.constexpr):
    pos = start + tl.arange(0, N)
    return tl.load(ptr + pos[:, None] * HD + tl.arange(0, HD)[None, :], pos[:, None] < seq, 0.0)


@triton.jit
def _absorb(logit, val, shift, denom, numer):
    lifted = tl.maximum(shift, tl.max(logit, axis=1))
    decay = tl.exp(shift - lifted)
    shift = lifted
    denom *= decay
    numer *= decay[:, None]
    weight = tl.exp(logit - shift[:, None]).to(val.dtype)
    return shift, denom + tl.sum(weight.to(tl.float32), axis=1), tl.dot(weight, val, numer)


@triton.jit
def outward(q, k, v, o, seq, temperature, HD: tl.constexpr, N: tl.constexpr):
    skip = tl.program_id(0).to(tl.int64) * seq * HD
    here = tl.program_id(1) * N
    local = tl.arange(0, N)
    query = _rows(q + skip, here, seq, HD, N)

    # Only the diagonal block needs a mask; blocks to its right are never visited.
    logit = tl.dot(query, _rows(k + skip, here, seq, HD, N).T) * temperature
    logit = tl.where(local[None, :] <= local[:, None], logit, float("-inf"))
    shift = tl.max(logit, axis=1)
    shift, denom, numer = _absorb(logit, _rows(v + skip, here, seq, HD, N), shift, tl.zeros([N], tl.float32), tl.zeros([N, HD], tl.float32))
    for back in range(tl.program_id(1)):
        there = here - (back + 1) * N
        logit = tl.dot(query, _rows(k + skip, there, seq, HD, N).T) * temperature
        shift, denom, numer = _absorb(logit, _rows(v + skip, there, seq, HD, N), shift, denom, numer)

    pos = here + local
    target = o + skip + pos[:, None] * HD + tl.arange(0, HD)[None, :]
    tl.store(target, (numer / denom[:, None]).to(tl.float16), pos[:, None] < seq)


def custom_kernel(data: input_t) -> output_t:
    q, k, v = data
    b, h, seq, hd = q.shape
    o = torch.empty_like(v)
    outward[b * h, triton.cdiv(seq, 64)](q, k, v, o, seq, hd**-0.5, HD=hd, N=64, num_stages=2)
    return o
