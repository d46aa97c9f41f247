import torch
import torch.nn as nn
import torch.nn.functional as F
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, warpgroup_mma, warpgroup_mma_wait
from triton.experimental.gluon.language.nvidia.hopper import mbarrier as mb
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

rendezvous = getattr(gl, "thread_barrier", None) or gl.barrier


@gluon.jit
def layer_norm(x, gain, shift, y, tokens, eps, WIDTH: gl.constexpr):
    lay: gl.constexpr = gl.BlockedLayout([1, 8], [1, 32], [4, 1], [1, 0])
    t = gl.program_id(0) * 8 + gl.arange(0, 8, layout=gl.SliceLayout(1, lay))[:, None]
    c = gl.arange(0, WIDTH, layout=gl.SliceLayout(0, lay))[None, :]
    v = gl.load(x + t * WIDTH + c, mask=t < tokens, other=0.0).to(gl.float32)
    v -= gl.sum(v, axis=1)[:, None] / WIDTH
    v *= gl.rsqrt(gl.sum(v * v, axis=1) / WIDTH + eps)[:, None]
    v = v * gl.load(gain + c).to(gl.float32) + gl.load(shift + c).to(gl.float32)
    gl.store(y + t * WIDTH + c, v.to(gl.float16), mask=t < tokens)


@gluon.jit
def want_keys(qkv, keys, values, sig, slot, token, feature, WIDTH: gl.constexpr, needed):
    mb.expect(sig.index(slot), 16384, pred=needed)
    tma.async_copy_global_to_shared(qkv, [token, WIDTH + feature], sig.index(slot), keys.index(slot), pred=needed)
    tma.async_copy_global_to_shared(qkv, [token, 2 * WIDTH + feature], sig.index(slot), values.index(slot), pred=needed)


@gluon.jit
def window_attention(qkv, y, length, WIDTH: gl.constexpr, WINDOW: gl.constexpr):
    """64 queries of one head. Key blocks run from the diagonal backwards; only the two ends are masked."""
    frag: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 64, 16])
    left: gl.constexpr = gl.DotOperandLayout(operand_index=0, parent=frag, k_width=2)
    wide: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    RATE: gl.constexpr = 0.125 * 1.4426950408889634
    feature = gl.program_id(0) * 64
    block = gl.num_programs(2) - 1 - gl.program_id(2)
    token = gl.program_id(1) * length + block * 64
    visits = gl.minimum(block, (WINDOW + 62) // 64) + 1

    queries = gl.allocate_shared_memory(gl.float16, [64, 64], qkv.layout)
    keys = gl.allocate_shared_memory(gl.float16, [2, 64, 64], qkv.layout)
    values = gl.allocate_shared_memory(gl.float16, [2, 64, 64], qkv.layout)
    sig = gl.allocate_shared_memory(gl.int64, [3, 1], mb.MBarrierLayout())
    for b in gl.static_range(3):
        mb.init(sig.index(b), count=1)
    fence_async_shared()
    rendezvous()
    mb.expect(sig.index(2), 8192)
    tma.async_copy_global_to_shared(qkv, [token, feature], sig.index(2), queries)
    for b in gl.static_range(2):
        want_keys(qkv, keys, values, sig, b, token - 64 * b, feature, WIDTH, visits > b)

    lag = gl.arange(0, 64, layout=gl.SliceLayout(1, frag))[:, None] - gl.arange(0, 64, layout=gl.SliceLayout(0, frag))[None, :]
    best = gl.full([64], -1e30, gl.float32, gl.SliceLayout(1, frag))
    norm = gl.zeros([64], gl.float32, gl.SliceLayout(1, frag))
    o = gl.zeros([64, 64], gl.float32, frag)
    mb.wait(sig.index(2), 0)
    for j in range(visits):
        slot = j & 1
        mb.wait(sig.index(slot), (j >> 1) & 1)
        s = warpgroup_mma(queries, keys.index(slot).permute((1, 0)), gl.zeros([64, 64], gl.float32, frag), use_acc=False)
        if (j == 0) | (j * 64 + 63 >= WINDOW):
            s = gl.where((lag >= -64 * j) & (lag < WINDOW - 64 * j), s, -float("inf"))
        raised = gl.maximum(best, gl.max(s, axis=1) * RATE)
        p = gl.exp2(s * RATE - raised[:, None])
        decay = gl.exp2(best - raised)
        best = raised
        pv = warpgroup_mma(gl.convert_layout(p.to(gl.float16), left), values.index(slot), o * decay[:, None], is_async=True)
        norm = norm * decay + gl.sum(p, axis=1)
        o = warpgroup_mma_wait(0, deps=(pv,))
        rendezvous()
        want_keys(qkv, keys, values, sig, slot, token - 64 * (j + 2), feature, WIDTH, j + 2 < visits)
    for b in gl.static_range(3):
        mb.invalidate(sig.index(b))

    r = gl.arange(0, 64, layout=gl.SliceLayout(1, wide))[:, None]
    d = gl.arange(0, 64, layout=gl.SliceLayout(0, wide))[None, :]
    mixed = gl.convert_layout((o * (1.0 / norm)[:, None]).to(gl.float16), wide)
    gl.store(y + (token + r) * WIDTH + feature + d, mixed, mask=block * 64 + r < length)


@gluon.jit
def project(y, w, bias, x, out, tokens, WIDTH: gl.constexpr):
    frag: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 256, 16])
    wide: gl.constexpr = gl.BlockedLayout([1, 8], [1, 32], [8, 1], [1, 0])
    STEPS: gl.constexpr = WIDTH // 64
    t0 = gl.program_id(1) * 128
    n0 = gl.program_id(0) * 256
    ys = gl.allocate_shared_memory(gl.float16, [4, 128, 64], y.layout)
    ws = gl.allocate_shared_memory(gl.float16, [4, 256, 64], w.layout)
    sig = gl.allocate_shared_memory(gl.int64, [4, 1], mb.MBarrierLayout())
    for b in gl.static_range(4):
        mb.init(sig.index(b), count=1)
    fence_async_shared()
    acc = gl.zeros([128, 256], gl.float32, frag)
    for k in gl.static_range(STEPS + 3):  # loads lead the products by three steps
        if k >= 3:
            mb.wait(sig.index((k - 3) % 4), ((k - 3) // 4) % 2)
            busy = warpgroup_mma(ys.index((k - 3) % 4), ws.index((k - 3) % 4).permute((1, 0)), acc, is_async=True)
            acc = warpgroup_mma_wait(1, deps=(busy,))
        if k < STEPS:
            rendezvous()
            mb.expect(sig.index(k % 4), 49152)
            tma.async_copy_global_to_shared(y, [t0, k * 64], sig.index(k % 4), ys.index(k % 4))
            tma.async_copy_global_to_shared(w, [n0, k * 64], sig.index(k % 4), ws.index(k % 4))
    acc = warpgroup_mma_wait(0, deps=(acc,))
    rendezvous()
    for b in gl.static_range(4):
        mb.invalidate(sig.index(b))
    t = t0 + gl.arange(0, 128, layout=gl.SliceLayout(1, wide))[:, None]
    n = n0 + gl.arange(0, 256, layout=gl.SliceLayout(0, wide))[None, :]
    update = gl.convert_layout(acc.to(gl.float16), wide) + gl.load(bias + n)
    gl.store(out + t * WIDTH + n, update + gl.load(x + t * WIDTH + n, mask=t < tokens), mask=t < tokens)


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window
        assert width == 64 * heads
        self.swizzle = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)

    def forward(self, x):
        x = x.contiguous()
        batch, length, width = x.shape
        tokens = batch * length
        tile = lambda t, rows: TensorDescriptor.from_tensor(t, [rows, 64], self.swizzle)
        h = x.new_empty(tokens, width)
        layer_norm[((tokens + 7) // 8,)](x, self.norm.weight, self.norm.bias, h, tokens, self.norm.eps, width)
        qkv = F.linear(h, self.qkv.weight, self.qkv.bias)
        window_attention[(self.heads, batch, (length + 63) // 64)](
            tile(qkv, 64), h, length, width, self.window, num_warps=4, maxnreg=128)
        out = torch.empty_like(x)
        project[(width // 256, (tokens + 127) // 128)](
            tile(h, 128), tile(self.proj.weight.data, 256), self.proj.bias, x, out, tokens, width, num_warps=8)
        return out
