# Both tables are [1024 levels][32 lanes] words, so lane l only ever touches bank l.
# The table is the largest shared allocation of each kernel and sits at the start of global_smem.
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

block_sync = getattr(gl, "thread_barrier", None) or gl.barrier


@gluon.jit
def my_bank(like):
    return gl.inline_asm_elementwise(
        "{ .reg .u32 b, l; mov.u32 b, global_smem; mov.u32 l, %laneid; mad.lo.u32 $0, l, 4, b; }",
        "=r,r", [like], dtype=gl.int32, is_pure=True, pack=1)


@gluon.jit
def tally(images, partial, pixels, span, PARTS: gl.constexpr):
    FLAT: gl.constexpr = gl.BlockedLayout([8], [32], [32], [0])
    GRID: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [32, 1], [1, 0])
    image = gl.program_id(1)
    part = gl.program_id(0)
    src = images + image * pixels
    lo = part * span
    hi = gl.minimum(lo + span, pixels)
    i = gl.arange(0, 16384, layout=FLAT)
    coming = gl.load(src + lo + i, mask=lo + i < hi, other=0)

    table = gl.allocate_shared_memory(gl.int32, [1024, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    table.store(gl.zeros([1024, 32], gl.int32, GRID))
    block_sync()
    bank = my_bank(image)
    for at in range(lo, hi, 16384):
        level = coming.to(gl.int32) & 1023
        coming = gl.load(src + at + 16384 + i, mask=at + 16384 + i < hi, other=0)
        gl.inline_asm_elementwise("red.shared.add.u32 [$1], $2; mov.u32 $0, 0;", "=r,r,r",
                                  [bank + level * 128, (at + i < hi).to(gl.int32)],
                                  dtype=gl.int32, is_pure=False, pack=1)
    block_sync()
    bins = gl.arange(0, 1024, layout=gl.SliceLayout(1, GRID))
    gl.store(partial + (image * PARTS + part) * 1024 + bins, gl.sum(table.load(GRID), axis=1))


@gluon.jit
def plus(a, b):
    return a + b


@gluon.jit
def remap(images, partial, result, counts, pixels, span, PARTS: gl.constexpr):
    FLAT: gl.constexpr = gl.BlockedLayout([8], [32], [32], [0])
    GRID: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [32, 1], [1, 0])
    BINS: gl.constexpr = gl.BlockedLayout([1], [32], [32], [0])
    image = gl.program_id(1)
    part = gl.program_id(0)
    src = images + image * pixels
    dst = result + image * pixels
    lo = part * span
    hi = gl.minimum(lo + span, pixels)
    rounds = gl.cdiv(gl.maximum(hi - lo, 0), 16384)
    # Walk backwards: the end of the span is the freshest in L2.
    i = lo + (rounds - 1) * 16384 + gl.arange(0, 16384, layout=FLAT)
    coming = gl.load(src + i, mask=(i >= lo) & (i < hi), other=0)

    bins = gl.arange(0, 1024, layout=BINS)
    hist = gl.zeros([1024], gl.int32, BINS)
    for p in gl.static_range(PARTS):
        hist += gl.load(partial + (image * PARTS + p) * 1024 + bins)
    if part == 0:
        gl.store(counts + image * 1024 + bins, hist)
    below = gl.associative_scan(hist, 0, plus)
    mapping = (below.to(gl.int64) * 1023 // pixels).to(gl.int32)
    copies = gl.convert_layout(mapping, gl.SliceLayout(1, GRID))[:, None] + gl.zeros([1024, 32], gl.int32, GRID)
    table = gl.allocate_shared_memory(gl.int32, [1024, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    table.store(copies)
    block_sync()

    bank = my_bank(image)
    for back in range(rounds):
        j = i - back * 16384
        level = coming.to(gl.int32) & 1023
        coming = gl.load(src + j - 16384, mask=j - 16384 >= lo, other=0, eviction_policy="evict_first")
        new = gl.inline_asm_elementwise("ld.shared.u32 $0, [$1];", "=r,r", [bank + level * 128],
                                        dtype=gl.int32, is_pure=False, pack=1)
        gl.store(dst + j, new.to(gl.int16), mask=j < hi, cache_modifier=".cs")
    table._keep_alive()


def run(images):
    images = images.contiguous()
    n = images.shape[0]
    pixels = images.numel() // n
    parts = 8 if pixels >= 8 * 16384 else 1
    span = -(-pixels // (parts * 16384)) * 16384
    partial = torch.empty((n, parts, 1024), dtype=torch.int32, device=images.device)
    tally[(parts, n)](images, partial, pixels, span, parts, num_warps=32)
    counts = torch.empty((n, 1024), dtype=torch.int32, device=images.device)
    result = torch.empty_like(images)
    remap[(parts, n)](images, partial, result, counts, pixels, span, parts, num_warps=32)
    return result, counts
