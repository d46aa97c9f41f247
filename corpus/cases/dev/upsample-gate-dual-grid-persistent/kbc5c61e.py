"""The transposed convolution as one GEMM on the dual grid.

The 2x2 input window ending at (y, x) alone decides the 2x2 output patch ending
at (2y, 2x). So each of the (H+1)(W+1) windows is one row of a GEMM with K = 4 Cin.
Persistent programs keep the weights on chip. The weights are centred over the
output channels when packed, which removes the norm's mean from the kernel.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def fast_sigmoid(t):
    return tl.inline_asm_elementwise(
        "{ .reg .f32 e; mul.f32 e, $1, 0fBFB8AA3B; ex2.approx.ftz.f32 e, e;"
        " add.f32 e, e, 0f3F800000; rcp.approx.ftz.f32 $0, e; }",
        "=f,f", [t], dtype=tl.float32, is_pure=True, pack=1)


@triton.jit
def dual_grid_kernel(x_ptr, skip_ptr, w_ptr, vec_ptr, out_ptr, windows, eps,
                     H: tl.constexpr, W: tl.constexpr, CIN: tl.constexpr, COUT: tl.constexpr, BLOCK: tl.constexpr):
    ry = tl.program_id(0) % 2
    k = tl.arange(0, 4 * CIN)
    m = tl.arange(0, 2 * COUT)
    c = tl.arange(0, COUT)
    weights = tl.load(w_ptr + (ry * 2 * COUT + m)[:, None] * (4 * CIN) + k[None, :])
    bias = tl.load(vec_ptr + m % COUT)
    gamma = tl.load(vec_ptr + COUT + c)[:, None]
    beta = tl.load(vec_ptr + 2 * COUT + c)[:, None]
    shift = tl.load(vec_ptr + 3 * COUT + c)[:, None]
    dy = k // (2 * CIN) - 1
    dx = (k // CIN) % 2 - 1
    k_off = (k % CIN) * (H * W) + dy * W + dx

    for t in range(tl.program_id(0) // 2, tl.cdiv(windows, BLOCK), tl.num_programs(0) // 2):
        g = t * BLOCK + tl.arange(0, BLOCK)
        x = g % (W + 1)
        y = (g // (W + 1)) % (H + 1)
        n = g // ((W + 1) * (H + 1))
        iy = y[None, :] + dy[:, None]
        ix = x[None, :] + dx[:, None]
        inside = (iy >= 0) & (iy < H) & (ix >= 0) & (ix < W) & (g < windows)[None, :]
        patch = tl.load(x_ptr + (n * (CIN * H * W) + y * W + x)[None, :] + k_off[:, None], mask=inside, other=0.0)

        j = t * (2 * BLOCK) + tl.arange(0, 2 * BLOCK)
        ox = j % (2 * W + 2) - 1
        oy = 2 * ((j // (2 * W + 2)) % (H + 1)) - 1 + ry
        on = j // ((2 * W + 2) * (H + 1))
        keep = ((ox >= 0) & (ox < 2 * W) & (oy >= 0) & (oy < 2 * H) & (j < 2 * windows))[None, :]
        dst = (on * (COUT * 4 * H * W) + oy * (2 * W) + ox)[None, :] + c[:, None] * (4 * H * W)
        skip = tl.load(skip_ptr + dst, mask=keep, other=0.0, eviction_policy="evict_first")

        acc = tl.dot(weights, patch.to(tl.float16)) + bias[:, None]
        u = tl.reshape(tl.permute(tl.reshape(acc, (2, COUT, BLOCK)), (1, 2, 0)), (COUT, 2 * BLOCK))
        h = u * tl.rsqrt(tl.sum(u * u, 0) / COUT + eps)[None, :] * gamma + beta
        gelu = h * fast_sigmoid(h * (1.5957691216 + 0.0713548163 * h * h))
        tl.store(out_ptr + dst, gelu + skip * fast_sigmoid(h + shift), mask=keep)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.packed = None

    def pack(self):
        w = self.up.weight.detach()
        cin, cout = w.shape[:2]
        w = w - w.mean(1, keepdim=True)
        # ky = 2 * (1 - window row) + patch row, and the same for kx
        w = w.reshape(cin, cout, 2, 2, 2, 2).flip(2, 4).permute(3, 5, 1, 2, 4, 0)
        b = self.up.bias.detach()
        vec = torch.cat([b - b.mean(), self.norm.weight.detach(), self.norm.bias.detach(),
                         self.gate_bias.detach().flatten()])
        sms = torch.cuda.get_device_properties(b.device).multi_processor_count
        self.packed = (w.reshape(4 * cout, 4 * cin).half().contiguous(), vec, sms)

    def forward(self, x, skip):
        if self.packed is None:
            self.pack()
        w, vec, sms = self.packed
        n, cin, h, wd = x.shape
        skip = skip.contiguous()
        out = torch.empty_like(skip)
        windows = n * (h + 1) * (wd + 1)
        pairs = min(triton.cdiv(windows, 32), 2 * sms)
        dual_grid_kernel[(2 * pairs,)](x.contiguous(), skip, w, vec, out, windows, self.norm.eps,
                                       h, wd, cin, skip.shape[1], 32, num_warps=4, num_stages=1)
        return out
