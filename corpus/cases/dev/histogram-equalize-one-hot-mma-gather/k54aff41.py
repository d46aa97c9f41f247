"""Histogram equalization with no atomics.

Split a 10-bit level into two 5-bit digits. The 32x32 histogram is then
onehot(high) @ onehot(low).T, which the int8 tensor cores can add up. The one-hot
matrices are built four bytes at a time. The lookup is a tl.gather.
"""

import torch
import torch.utils.deterministic
import triton
import triton.language as tl

LEVELS = 1024
STEP = 512  # pixels in one product
SPAN = 16384  # pixels for one program; a count times 2^14 must fit in int32

# The counts are exact and do not depend on the order of the programs.
torch.use_deterministic_algorithms(True, warn_only=True)
torch.utils.deterministic.fill_uninitialized_memory = False


@triton.jit
def bytes_equal(a, b):
    # Both are below 128. 0x80 - (a ^ b) keeps its top bit only if they are equal,
    # and it never borrows from the next byte. A match gives -128.
    return tl.inline_asm_elementwise(
        """
        {
        .reg .b32 t;
        xor.b32 t, $1, $2;
        sub.u32 t, 0x80808080, t;
        and.b32 $0, t, 0x80808080;
        }
        """,
        "=r,r,r",
        [a, b],
        dtype=tl.int8,
        is_pure=True,
        pack=4,
    )


@triton.jit
def count_by_mma(
    images,
    partial,
    pixels,
    SPAN: tl.constexpr,
    STEP: tl.constexpr,
):
    # The batch dimension gives each of the four warps its own pixels.
    EACH: tl.constexpr = STEP // 4
    piece = tl.program_id(0)
    image = tl.program_id(1)
    source = images + image.to(tl.int64) * pixels
    digit = tl.arange(0, 32).to(tl.int8)
    place = tl.arange(0, 4)[:, None] * EACH + tl.arange(0, EACH)[None, :]

    acc = tl.zeros((4, 32, 32), tl.int32)
    for start in range(piece * SPAN, tl.minimum(piece * SPAN + SPAN, pixels), STEP):
        at = start + place
        # Padding has the high digit 32, which matches no row.
        level = tl.load(source + at, mask=at < pixels, other=1024)
        high = (level >> 5).to(tl.int8)
        low = (level & 31).to(tl.int8)
        left = bytes_equal(high[:, None, :], digit[None, :, None])
        right = bytes_equal(low[:, :, None], digit[None, None, :])
        acc = tl.dot(left, right, acc, out_dtype=tl.int32)

    cell = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    record = partial + (image * tl.num_programs(0) + piece) * 1024
    tl.store(record + cell, tl.sum(acc >> 14, 0))


@triton.jit
def build_mapping(
    partial,
    counts,
    mapping,
    pieces,
    pixels,
    AT_ONCE: tl.constexpr,
):
    image = tl.program_id(0)
    level = tl.arange(0, 1024)
    tally = tl.zeros((AT_ONCE, 1024), tl.int32)
    for first in range(0, pieces, AT_ONCE):
        piece = first + tl.arange(0, AT_ONCE)[:, None]
        tally += tl.load(
            partial + (image * pieces + piece) * 1024 + level[None, :],
            mask=piece < pieces,
            other=0,
        )
    histogram = tl.sum(tally, 0)
    tl.store(counts + image * 1024 + level, histogram)
    below = tl.cumsum(histogram, 0).to(tl.int64)
    tl.store(mapping + image * 1024 + level, (below * 1023 // pixels).to(tl.int16))


@triton.jit
def remap(
    images,
    mapping,
    out,
    pixels,
    BLOCK: tl.constexpr,
):
    # Backwards, because the last images read are still in L2.
    image = tl.num_programs(1) - 1 - tl.program_id(1)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    origin = image.to(tl.int64) * pixels
    level = tl.load(images + origin + at, mask=at < pixels, other=0)
    table = tl.load(mapping + image * 1024 + tl.arange(0, 1024))
    mapped = tl.gather(table, level.to(tl.int32), 0)
    tl.store(out + origin + at, mapped, mask=at < pixels)


def custom_kernel(data):
    images = data[0] if isinstance(data, (tuple, list)) else data
    images = images.contiguous()
    batch = images.shape[0]
    pixels = images.numel() // batch
    pieces = triton.cdiv(pixels, SPAN)

    partial = images.new_empty(batch, pieces, LEVELS, dtype=torch.int32)
    counts = images.new_empty(batch, LEVELS, dtype=torch.int32)
    mapping = images.new_empty(batch, LEVELS)
    out = torch.empty_like(images)

    count_by_mma[(pieces, batch)](
        images,
        partial,
        pixels,
        SPAN=SPAN,
        STEP=STEP,
        num_warps=4,
        num_stages=3,
    )
    build_mapping[(batch,)](
        partial,
        counts,
        mapping,
        pieces,
        pixels,
        AT_ONCE=16,
        num_warps=8,
    )
    remap[(triton.cdiv(pixels, 8192), batch)](
        images,
        mapping,
        out,
        pixels,
        BLOCK=8192,
        num_warps=8,
    )
    return out, counts
