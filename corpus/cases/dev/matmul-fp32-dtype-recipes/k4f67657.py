from collections import namedtuple

import torch
import triton
import triton.language as tl

Recipe = namedtuple("Recipe", "narrow height width step warps")

# Indexed by operand width: 16-bit types first, then 32-bit.
RECIPES = [
    Recipe(narrow=True, height=128, width=128, step=32, warps=8),
    Recipe(narrow=False, height=64, width=128, step=16, warps=4),
]


@triton.jit
def _contract(lhs, rhs, res, n_rows, n_cols, n_inner,
              NARROW: tl.constexpr, H: tl.constexpr, W: tl.constexpr, STEP: tl.constexpr):
    ii = tl.program_id(1) * H + tl.arange(0, H)
    jj = tl.program_id(0) * W + tl.arange(0, W)
    kk = tl.arange(0, STEP)
    row_ok = (ii < n_rows)[:, None]
    col_ok = (jj < n_cols)[None, :]
    lhs += ii[:, None] * n_inner + kk[None, :]
    rhs += kk[:, None] * n_cols + jj[None, :]

    block = tl.zeros([H, W], dtype=tl.float32)
    for done in range(0, n_inner, STEP):
        more = kk < n_inner - done
        p = tl.load(lhs, mask=row_ok & more[None, :], other=0.0)
        q = tl.load(rhs, mask=more[:, None] & col_ok, other=0.0)
        if NARROW:
            block += tl.dot(p.to(tl.float16), q.to(tl.float16))
        else:
            block += tl.dot(p, q, input_precision="ieee")
        lhs += STEP
        rhs += STEP * n_cols
    tl.store(res + ii[:, None] * n_cols + jj[None, :], block, mask=row_ok & col_ok)


def recipe_for(tensor):
    return RECIPES[tensor.element_size() // 8]


def run(a, b):
    how = recipe_for(a)
    res = torch.empty(a.shape[0], b.shape[1], device=a.device, dtype=a.dtype)
    grid = (triton.cdiv(res.shape[1], how.width), triton.cdiv(res.shape[0], how.height))
    _contract[grid](a, b, res, *res.shape, a.shape[1],
                    how.narrow, how.height, how.width, how.step, num_warps=how.warps)
    return res
