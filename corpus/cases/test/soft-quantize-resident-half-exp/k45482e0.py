"""Persistent soft quantizer with the whole codebook resident in shared memory.

The four quarters of the codebook are loaded once per program. Points stream
past them. The exponential runs two at a time with ex2.approx.f16x2, and its
result is already the A operand of the second product.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def ex2_pair(t):
    return tl.inline_asm_elementwise("ex2.approx.f16x2 $0, $1;", "=r,r", [t.to(tl.float16)],
                                     dtype=tl.float16, is_pure=True, pack=2)


@triton.jit
def absorb(pts, quarter, bias_ptr, gain, m, z, o, Q: tl.constexpr):
    logit = tl.dot(pts, tl.trans(quarter)) * gain + tl.load(bias_ptr + tl.arange(0, Q))[None, :]
    m2 = tl.maximum(m, tl.max(logit, 1))
    w = ex2_pair(logit - m2[:, None])
    k = tl.exp2(m - m2)
    return m2, z * k + tl.sum(w.to(tl.float32), 1), tl.dot(w, quarter, o * k[:, None])


@triton.jit
def resident_kernel(x_ptr, book_ptr, bias_ptr, y_ptr, n, gain, Q: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr):
    d = tl.arange(0, D)
    book = book_ptr + tl.arange(0, Q)[:, None] * D + d[None, :]
    q0 = tl.load(book)
    q1 = tl.load(book + Q * D)
    q2 = tl.load(book + 2 * Q * D)
    q3 = tl.load(book + 3 * Q * D)
    for start in tl.range(tl.program_id(0) * ROWS, n, tl.num_programs(0) * ROWS, num_stages=2):
        i = tl.multiple_of(start, ROWS) + tl.arange(0, ROWS)
        off = i[:, None] * D + d[None, :]
        pts = tl.load(x_ptr + off, mask=i[:, None] < n, other=0.0)

        # the first quarter has nothing to rescale
        logit = tl.dot(pts, tl.trans(q0)) * gain + tl.load(bias_ptr + tl.arange(0, Q))[None, :]
        m = tl.max(logit, 1)
        w = ex2_pair(logit - m[:, None])
        z = tl.sum(w.to(tl.float32), 1)
        o = tl.dot(w, q0)
        m, z, o = absorb(pts, q1, bias_ptr + Q, gain, m, z, o, Q)
        m, z, o = absorb(pts, q2, bias_ptr + 2 * Q, gain, m, z, o, Q)
        m, z, o = absorb(pts, q3, bias_ptr + 3 * Q, gain, m, z, o, Q)
        tl.store(y_ptr + off, (o / z[:, None]).to(tl.float16), mask=i[:, None] < n, cache_modifier=".cs")


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature
        self.gain = 2 * 1.4426950408889634 / temperature
        self.code_bias = None

    def forward(self, x):
        if self.code_bias is None:
            self.code_bias = -0.5 * self.gain * self.codebook.detach().float().pow(2).sum(1)
            self.slots = 2 * torch.cuda.get_device_properties(x.device).multi_processor_count
        x = x.contiguous()
        y = torch.empty_like(x)
        n, d = x.shape
        resident_kernel[(min(self.slots, triton.cdiv(n, 64)),)](
            x, self.codebook, self.code_bias, y, n, self.gain, self.codebook.shape[0] // 4, d, 64, num_warps=4)
        return y
