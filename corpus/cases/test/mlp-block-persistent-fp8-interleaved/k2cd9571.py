import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

F8 = torch.float8_e4m3fn


@triton.jit
def _rms_e4m3(src, dst, tokens, eps, D: tl.constexpr):
    t = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
    off = t * D + tl.arange(0, D)[None, :]
    v = tl.load(src + off, mask=t < tokens, other=0.0).to(tl.float32)
    # a normalized entry is at most sqrt(D), so 8x fits in e4m3
    r = 8.0 * tl.rsqrt(tl.sum(v * v, 1) / D + eps)
    tl.store(dst + off, (v * r[:, None]).to(tl.float8e4nv))


@triton.jit
def _swiglu(
    act, wgt, hid, cg, cu, tiles, D: tl.constexpr, NT: tl.constexpr, SMS: tl.constexpr
):
    for tile in tl.range(tl.program_id(0), tiles, SMS, flatten=True):
        i = tile // NT
        j = tile % NT
        c = tl.zeros((128, 256), tl.float32)
        for kk in range(D // 128):
            a = act.load([i * 128, kk * 128])
            b = wgt.load([j * 256, kk * 128])
            c = tl.dot(a, b.T, c)
        g, u = tl.split(tl.permute(tl.reshape(c, (128, 2, 128)), (0, 2, 1)))
        g = (g * cg).to(tl.float16)
        u = (u * cu).to(tl.float16)
        h = tl.inline_asm_elementwise(
            """{
            .reg .b32 t;
            tanh.approx.f16x2 t, $1;
            fma.rn.f16x2 t, t, $1, $1;
            mul.rn.f16x2 $0, t, $2;
            }""",
            "=r,r,r",
            [g, u],
            dtype=tl.float16,
            is_pure=True,
            pack=2,
        )
        hid.store([i * 128, j * 128], h.to(tl.float8e4nv))


@triton.jit
def _project(hid, wgt, res, out, cd, tokens, D: tl.constexpr, F: tl.constexpr):
    i = tl.program_id(1) * 128
    j = tl.program_id(0) * 128
    c = tl.zeros((128, 128), tl.float32)
    for kk in range(F // 128):
        c = tl.dot(hid.load([i, kk * 128]), wgt.load([j, kk * 128]).T, c)
    t = i + tl.arange(0, 128)[:, None]
    off = t * D + j + tl.arange(0, 128)[None, :]
    r = tl.load(res + off, mask=t < tokens, other=0.0).to(tl.float32)
    tl.store(out + off, (c * cd + r).to(tl.bfloat16), mask=t < tokens)


def _best_e4m3(w):
    """Tries eight scales within an octave and keeps the closest fit."""
    top = max(w.abs().max().item(), 1e-20)
    best = None
    for n in range(8):
        s = top / 440 * 2 ** (n / 8)
        q = (w / s).to(F8)
        err = (q.float() * s - w).square().sum().item()
        if best is None or err < best[0]:
            best = (err, q, s)
    return best[1], best[2]


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self.dims = hidden, intermediate
        self._w = None

    def _weights(self):
        d, f = self.dims
        gamma = self.norm_weight.float()
        g, sg = _best_e4m3(self.gate.weight.float() * gamma)
        u, su = _best_e4m3(self.up.weight.float() * gamma)
        o, so = _best_e4m3(self.down.weight.float())
        both = torch.stack([t.view(torch.uint8).view(-1, 128, d) for t in (g, u)], 1)
        return (
            TensorDescriptor.from_tensor(both.view(2 * f, d).view(F8), [256, 128]),
            TensorDescriptor.from_tensor(o, [128, 128]),
            sg / 16,
            su / 2,
            so / 4,
            torch.cuda.get_device_properties(o.device).multi_processor_count,
        )

    def forward(self, x):
        if self._w is None:
            self._w = self._weights()
        w1, w2, cg, cu, cd, sms = self._w
        d, f = self.dims
        x = x.contiguous()
        tokens = x.numel() // d
        mt = triton.cdiv(tokens, 128)
        act = torch.empty((mt * 128, d), dtype=F8, device=x.device)
        _rms_e4m3[(mt * 32,)](x, act, tokens, self.eps, d)
        hid = TensorDescriptor.from_tensor(act.new_empty((mt * 128, f)), [128, 128])
        tiles = mt * (f // 128)
        _swiglu[(min(sms, tiles),)](
            TensorDescriptor.from_tensor(act, [128, 128]),
            w1,
            hid,
            cg,
            cu,
            tiles,
            d,
            f // 128,
            sms,
            num_warps=8,
            num_stages=3,
        )
        out = torch.empty_like(x)
        _project[(d // 128, mt)](hid, w2, x, out, cd, tokens, d, f, num_stages=3)
        return out
