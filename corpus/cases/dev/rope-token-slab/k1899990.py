import torch
import triton
import triton.language as tl
from task import input_t, output_t

# Element widths, in bytes, that the slab kernel is tuned for.
SLAB_WIDTHS = frozenset({2, 4})
HEADS_PER_SLAB = 8


@triton.jit
def rotate_slab(x, cos, sin, y, heads, half, H: tl.constexpr, D: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    h = tl.program_id(1) * H + tl.arange(0, H)[:, None]
    d = tl.arange(0, D)[None, :]

    # The angles are loaded once and shared by the slab's heads.
    c = tl.load(cos + token * half + d, mask=d < half, other=0.0).to(tl.float32)
    s = tl.load(sin + token * half + d, mask=d < half, other=0.0).to(tl.float32)

    first = (token * heads + h) * 2 * half + d
    valid = (h < heads) & (d < half)
    re = tl.load(x + first, mask=valid, other=0.0).to(tl.float32)
    im = tl.load(x + first + half, mask=valid, other=0.0).to(tl.float32)
    tl.store(y + first, re * c - im * s, mask=valid)
    tl.store(y + first + half, im * c + re * s, mask=valid)


def _slab(x, cos, sin):
    tokens, heads, dim = x.shape
    y = torch.empty_like(x)
    grid = (tokens, triton.cdiv(heads, HEADS_PER_SLAB))
    lanes = max(64, triton.next_power_of_2(dim // 2))
    rotate_slab[grid](x, cos.contiguous(), sin.contiguous(), y, heads, dim // 2, H=HEADS_PER_SLAB, D=lanes)
    return y


def _portable(x, cos, sin):
    half = x.shape[-1] // 2
    re, im = x[..., :half], x[..., half:]
    c, s = cos.unsqueeze(1), sin.unsqueeze(1)
    return torch.cat((torch.addcmul(re * c, im, s, value=-1), torch.addcmul(im * c, re, s)), -1)


def custom_kernel(data: input_t) -> output_t:
    x = data[0]
    eligible = x.is_floating_point() and x.element_size() in SLAB_WIDTHS and x.is_contiguous()
    return (_slab if eligible else _portable)(*data)
