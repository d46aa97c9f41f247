"""Row softmax without range reduction.

A weight is 1 / exp(gap), where gap is the distance below the row's peak. A short polynomial gives a
high root of exp(gap), and repeated squaring raises it back.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def weight_of(gap):
    # The cap keeps the last square finite.
    g = tl.minimum(gap, 48.0)
    root = 5.48462085e-05 * g + 0.00186682108
    root = root * g + 0.0626598448
    root = root * g + 0.999956369
    for _ in tl.static_range(4):
        root = root * root
    return 1.0 / root


@triton.jit
def softmax_rows(src, dst, n_rows, n_cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    r = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    c = tl.arange(0, COLS)
    in_row = c[None, :] < n_cols
    live = (r[:, None] < n_rows) & in_row
    at = r[:, None] * n_cols + c[None, :]

    logits = tl.load(src + at, mask=live, other=-1.0e30)
    peak = tl.max(logits, axis=1)
    weights = tl.where(in_row, weight_of(peak[:, None] - logits), 0.0)
    share = 1.0 / tl.sum(weights, axis=1)
    tl.store(dst + at, weights * share[:, None], mask=live)


def tile_for(n_cols):
    """Narrow rows are stacked, so that a program always has a few thousand values."""
    cols = max(32, triton.next_power_of_2(n_cols))
    rows = max(1, 2048 // cols)
    warps = 8 if cols >= 4096 else 4
    return rows, cols, warps


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        n_rows, n_cols = x.shape
        probs = torch.empty_like(x)
        rows, cols, warps = tile_for(n_cols)
        softmax_rows[(triton.cdiv(n_rows, rows),)](
            x,
            probs,
            n_rows,
            n_cols,
            ROWS=rows,
            COLS=cols,
            num_warps=warps,
        )
        return probs
