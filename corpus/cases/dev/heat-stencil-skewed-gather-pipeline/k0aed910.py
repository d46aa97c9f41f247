import torch
import triton
import triton.language as tl


@triton.jit
def _level(pending, centre, south, li, ri, coef, row, H):
    # pending holds north + west + east - 4 * centre for this row
    done = centre + tl.where((row > 0) & (row < H - 1), coef, 0.0) * (pending + south)
    nxt = centre + tl.gather(south, li, 0) + tl.gather(south, ri, 0) - 4.0 * south
    return done, nxt


@triton.jit
def _march(G, O, H: tl.constexpr, W: tl.constexpr, BW: tl.constexpr, BH: tl.constexpr):
    i = tl.arange(0, BW)
    x = tl.program_id(0) * (BW - 8) - 4 + i
    top = tl.program_id(1) * BH
    li = tl.maximum(i - 1, 0)
    ri = tl.minimum(i + 1, BW - 1)
    inside = (x >= 0) & (x < W)
    mine = inside & (i >= 4) & (i < BW - 4)
    coef = tl.where((x > 0) & (x < W - 1), 0.2, 0.0)
    pa = tl.zeros([BW], tl.float32)
    pb = pa
    pc = pa
    pd = pa
    ca = pa
    cb = pa
    cc = pa
    cd = pa
    # Levels lag by two rows, so the four updates of one trip are independent.
    ab = pa
    bc = pa
    de = pa
    for t in tl.range(0, BH + 11, num_stages=6):
        y = top - 4 + t
        fresh = tl.load(G + y * W + x, mask=inside & (y >= 0) & (y < H) & (t < BH + 8), other=0.0)
        res, pd = _level(pd, cd, de, li, ri, coef, y - 7, H)
        cd = de
        de, pc = _level(pc, cc, bc, li, ri, coef, y - 5, H)
        cc = bc
        bc, pb = _level(pb, cb, ab, li, ri, coef, y - 3, H)
        cb = ab
        ab, pa = _level(pa, ca, fresh, li, ri, coef, y - 1, H)
        ca = fresh
        tl.store(O + (y - 7) * W + x, res, mask=mine & (t >= 11) & (y - 7 < H))


def run(grid):
    g = grid.contiguous()
    H, W = g.shape
    o = torch.empty_like(g)
    _march[(triton.cdiv(W, 56), triton.cdiv(H, 75))](g, o, H, W, 64, 75, num_warps=1)
    return o
