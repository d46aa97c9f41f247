import torch
import torch.nn as nn
import triton
import triton.language as tl


def _tma_scratch(size: int, alignment: int, stream):
    """Triton builds device-side descriptors in this memory."""
    return torch.empty(size, dtype=torch.int8, device="cuda")


@triton.jit
def hold_quarter(book, index, gain, Q: tl.constexpr, D: tl.constexpr):
    """A quarter of the codebook, and its squared norms as base-2 penalties."""
    rows = index * Q + tl.arange(0, Q)
    c = tl.load(book + rows[:, None] * D + tl.arange(0, D)[None, :])
    wide = c.to(tl.float32)
    return c, tl.sum(wide * wide, 1) * gain


@triton.jit
def visit(
    pts,
    c,
    penalty,
    gain,
    ceiling,
    weight,
    mean,
):
    score = tl.dot(pts, c.T) * (2.0 * gain) - penalty[None, :]
    raised = tl.maximum(ceiling, tl.max(score, 1))
    w = tl.exp2(score - raised[:, None])
    decay = tl.exp2(ceiling - raised)
    return raised, weight * decay + tl.sum(w, 1), tl.dot(w.to(tl.float16), c, mean * decay[:, None])


@triton.jit
def quantize_stream(
    src,
    book,
    dst,
    count,
    gain,
    Q: tl.constexpr,
    D: tl.constexpr,
    P: tl.constexpr,
):
    inbox = tl.make_tensor_descriptor(src, [count, D], [D, 1], [P, D])
    outbox = tl.make_tensor_descriptor(dst, [count, D], [D, 1], [P, D])

    # Loaded once. These stay in shared memory for the life of the CTA.
    c0, n0 = hold_quarter(book, 0, gain, Q, D)
    c1, n1 = hold_quarter(book, 1, gain, Q, D)
    c2, n2 = hold_quarter(book, 2, gain, Q, D)
    c3, n3 = hold_quarter(book, 3, gain, Q, D)

    for at in tl.range(tl.program_id(0) * P, count, tl.num_programs(0) * P, num_stages=2):
        pts = inbox.load([at, 0])
        ceiling = tl.full([P], -1e30, tl.float32)
        weight = tl.zeros([P], tl.float32)
        mean = tl.zeros([P, D], tl.float32)
        ceiling, weight, mean = visit(pts, c0, n0, gain, ceiling, weight, mean)
        ceiling, weight, mean = visit(pts, c1, n1, gain, ceiling, weight, mean)
        ceiling, weight, mean = visit(pts, c2, n2, gain, ceiling, weight, mean)
        ceiling, weight, mean = visit(pts, c3, n3, gain, ceiling, weight, mean)
        outbox.store([at, 0], (mean * (1.0 / weight)[:, None]).to(tl.float16))


class ModelNew(nn.Module):
    """
    Persistent soft quantizer.

    The whole codebook is 64 KB, so each CTA keeps it on chip and streams the
    points past it by TMA. The code norms are computed in the kernel too.
    """

    POINTS_PER_TILE = 128

    def __init__(self, codes, width, temperature):
        super().__init__()
        if codes not in (64, 128, 256, 512) or width not in (16, 32, 64):
            raise ValueError(f"a {codes} x {width} codebook is not supported")
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature
        self.cta_limit = None

    def forward(self, x):
        codes, width = self.codebook.shape
        assert x.ndim == 2 and x.shape[1] == width
        if self.cta_limit is None:
            self.cta_limit = torch.cuda.get_device_properties(x.device).multi_processor_count
        triton.set_allocator(_tma_scratch)

        y = x.new_empty(x.shape)
        ctas = min(self.cta_limit, triton.cdiv(len(x), self.POINTS_PER_TILE))
        quantize_stream[(ctas,)](
            x.contiguous(),
            self.codebook,
            y,
            len(x),
            1.4426950408889634 / self.temperature,
            Q=codes // 4,
            D=width,
            P=self.POINTS_PER_TILE,
            num_warps=8,
        )
        return y
