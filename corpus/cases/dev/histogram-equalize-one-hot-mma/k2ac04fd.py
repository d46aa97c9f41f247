"""Counts pixels on the tensor cores.

A 10-bit level is two 5-bit digits. If A is the one-hot matrix of the high digit
and B that of the low digit, A @ B^T is the histogram as a 32 x 32 matrix. Each
CTA adds its matrix to a shared tally. The last CTA of an image scans the tally,
writes the mapping, and clears the tally for the next call.
"""

import torch
import torch.nn as nn

try:
    import triton
    import triton.language as tl

    HAVE_TRITON = True
except ImportError:
    HAVE_TRITON = False


if HAVE_TRITON:

    @triton.jit
    def tally_and_scan(
        pixels,
        tally,
        finished,
        histogram,
        mapping,
        area,
        SHARE: tl.constexpr,
        STEP: tl.constexpr,
    ):
        img = tl.program_id(1)
        first = tl.program_id(0) * SHARE
        last = tl.minimum(first + SHARE, area)
        digit = tl.arange(0, 32)

        square = tl.zeros([32, 32], tl.int32)
        for p0 in range(first, last, STEP):
            p = p0 + tl.arange(0, STEP)
            # -1 has a high digit of -1, which matches no row.
            v = tl.load(pixels + img * area + p, mask=p < area, other=-1).to(tl.int32)
            high = ((v >> 5)[None, :] == digit[:, None]).to(tl.int8)
            low = ((v & 31)[:, None] == digit[None, :]).to(tl.int8)
            square = tl.dot(high, low, square, out_dtype=tl.int32)

        cell = img * 1024 + digit[:, None] * 32 + digit[None, :]
        tl.atomic_add(tally + cell, square, mask=square != 0, sem="relaxed")
        tl.debug_barrier()

        place = tl.atomic_add(finished + img, 1, sem="acq_rel")
        if place == tl.num_programs(0) - 1:
            level = img * 1024 + tl.arange(0, 1024)
            n = tl.atomic_xchg(tally + level, tl.zeros([1024], tl.int32), sem="relaxed")
            tl.store(histogram + level, n)
            tl.store(mapping + level, (tl.cumsum(n, 0).to(tl.int64) * 1023 // area).to(tl.int32))
            tl.store(finished + img, 0)

    @triton.jit
    def look_up(
        pixels,
        mapping,
        result,
        area,
        SPAN: tl.constexpr,
    ):
        # Last image first: it was read most recently.
        img = tl.num_programs(1) - 1 - tl.program_id(1)
        p = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
        table = tl.load(mapping + img * 1024 + tl.arange(0, 1024))
        v = tl.load(pixels + img * area + p, mask=p < area, other=0).to(tl.int32)
        tl.store(result + img * area + p, tl.gather(table, v, 0).to(tl.int16), mask=p < area)


class ModelNew(nn.Module):
    SHARE = 8192
    SPAN = 8192

    def __init__(self):
        super().__init__()
        assert HAVE_TRITON, "Triton is required"
        self.state = None

    def state_for(self, images):
        n = len(images)
        if self.state is None or len(self.state[1]) < n or self.state[1].device != images.device:
            ints = dict(dtype=torch.int32, device=images.device)
            self.state = (torch.zeros(n, 1024, **ints), torch.zeros(n, **ints), torch.empty(n, 1024, **ints))
        return self.state

    def forward(self, images):
        assert images.dtype == torch.int16 and images.ndim == 3
        images = images.contiguous()
        n, area = images.shape[0], images.shape[1] * images.shape[2]
        tally, finished, mapping = self.state_for(images)

        histogram = images.new_empty((n, 1024), dtype=torch.int32)
        tally_and_scan[(triton.cdiv(area, self.SHARE), n)](
            images, tally, finished, histogram, mapping, area, SHARE=self.SHARE, STEP=128, num_warps=2
        )
        result = torch.empty_like(images)
        look_up[(triton.cdiv(area, self.SPAN), n)](images, mapping, result, area, SPAN=self.SPAN, num_warps=8)
        return result, histogram
