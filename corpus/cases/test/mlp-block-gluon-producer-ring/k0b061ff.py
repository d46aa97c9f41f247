import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

_sync = getattr(gl, "thread_barrier", None) or gl.barrier
SWIZZLE = {n: gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=8 * n, rank=2) for n in (1, 2)}


@triton.jit
def _norm(X, G, Q, S, eps, H: tl.constexpr):
    r = tl.program_id(0)
    c = tl.arange(0, H)
    x = tl.load(X + r * H + c).to(tl.float32)
    h = x * tl.load(G + c).to(tl.float32)
    top = tl.maximum(tl.max(tl.abs(h), 0), 1e-30)
    # Adding 1.5 * 2**23 leaves the rounded integer in the low bits.
    q = (h * (127.0 / top) + 12582912.0).to(tl.int32, bitcast=True)
    tl.store(Q + r * H + c, q.to(tl.int8))
    tl.store(S + r, top / 127.0 * tl.rsqrt(tl.sum(x * x, 0) / H + eps))


@gluon.jit
def _feed(ad, bd, sa, sb, full, free, tiles, nt, kt):
    c = 0
    for t in range(gl.program_id(0), tiles, gl.num_programs(0)):
        m = t // nt * 128
        n = t % nt * 256
        for k in range(kt):
            s = c % 4
            mbarrier.wait(free.index(s), ((c // 4) & 1) ^ 1)
            bar = full.index(s)
            mbarrier.expect(bar, 49152)
            tma.async_copy_global_to_shared(ad, [m, k * 128], bar, sa.index(s))
            tma.async_copy_global_to_shared(bd, [n, k * 128], bar, sb.index(s))
            c += 1


@gluon.jit
def _emit(cd, sc, v, m, n):
    tma.store_wait(0)
    _sync()
    sc.store(v)
    fence_async_shared()
    _sync()
    tma.async_copy_shared_to_global(cd, [m, n], sc)


@gluon.jit
def _work(cd, sa, sb, sc, full, free, P, M, tiles, nt, kt, s0, s1, GATED: gl.constexpr):
    WIDE: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 256, 32])
    HALF: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 128, 32])
    c = 0
    for t in range(gl.program_id(0), tiles, gl.num_programs(0)):
        m = t // nt * 128
        n = t % nt
        r = gl.minimum(m + gl.arange(0, 128, layout=gl.SliceLayout(1, HALF)), M - 1)
        if GATED:
            rs = gl.load(P + r)
            acc = gl.zeros([128, 256], gl.int32, WIDE)
        else:
            acc = gl.zeros([128, 256], gl.float32, WIDE)
        for k in range(kt):
            s = c % 4
            mbarrier.wait(full.index(s), (c // 4) & 1)
            job = warpgroup_mma(sa.index(s), sb.index(s).permute((1, 0)), acc, is_async=True)
            acc = warpgroup_mma_wait(num_outstanding=1, deps=(job,))
            _sync()
            mbarrier.arrive(free.index((c + 3) % 4), count=1, pred=k > 0)
            c += 1
        acc = warpgroup_mma_wait(num_outstanding=0, deps=(acc,))
        _sync()
        mbarrier.arrive(free.index((c + 3) % 4), count=1)
        left, right = gl.split(gl.permute(gl.reshape(acc, [128, 2, 128]), [0, 2, 1]))
        lo = gl.convert_layout(left, HALF).to(gl.float32)
        hi = gl.convert_layout(right, HALF).to(gl.float32)
        if GATED:
            g = lo * (rs * s0)[:, None]
            u = hi * (rs * s1)[:, None]
            th = gl.inline_asm_elementwise(
                "tanh.approx.f32 $0, $1;", "=f,f", [g], dtype=gl.float32, is_pure=True, pack=1
            )
            _emit(cd, sc, ((g * th + g) * u).to(gl.float8e4nv), m, n * 128)
        else:
            col = n * 256 + gl.arange(0, 128, layout=gl.SliceLayout(0, HALF))
            p = P + (r[:, None] * (nt * 256) + col[None, :])
            x0 = gl.load(p)
            x1 = gl.load(p + 128)
            _emit(cd, sc, (lo * s0 + x0.to(gl.float32)).to(gl.bfloat16), m, n * 256)
            _emit(cd, sc, (hi * s0 + x1.to(gl.float32)).to(gl.bfloat16), m, n * 256 + 128)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["M", "tiles", "nt", "kt"])
def _gemm(ad, bd, cd, P, M, tiles, nt, kt, s0, s1, GATED: gl.constexpr):
    sa = gl.allocate_shared_memory(ad.dtype, [4, 128, 128], ad.layout)
    sb = gl.allocate_shared_memory(bd.dtype, [4, 256, 128], bd.layout)
    sc = gl.allocate_shared_memory(cd.dtype, [128, 128], cd.layout)
    full = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(4):
        mbarrier.init(full.index(i), count=1)
        mbarrier.init(free.index(i), count=1)
    fence_async_shared()
    gl.warp_specialize(
        [
            (_work, (cd, sa, sb, sc, full, free, P, M, tiles, nt, kt, s0, s1, GATED)),
            (_feed, (ad, bd, sa, sb, full, free, tiles, nt, kt)),
        ],
        [1],
        [40],
    )


def _desc(t, rows=128):
    return TensorDescriptor.from_tensor(t, [rows, 128], SWIZZLE[t.element_size()])


def _scaled(w, top):
    w = w.detach().float()
    s = max(w.abs().max().item(), 1e-30) / top
    return w / s, s


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self._key = None

    def _pack(self):
        ws = self.gate.weight, self.up.weight, self.down.weight
        key = [(w.data_ptr(), w._version) for w in ws]
        if key != self._key:
            H = ws[0].shape[1]
            (g, sg), (u, su), (d, sd) = _scaled(ws[0], 127), _scaled(ws[1], 127), _scaled(ws[2], 248)
            gu = torch.stack([g.view(-1, 128, H), u.view(-1, 128, H)], 1).view(-1, H).round().to(torch.int8)
            sms = torch.cuda.get_device_properties(gu.device).multi_processor_count
            self._packed = _desc(gu, 256), _desc(d.to(torch.float8_e4m3fn), 256), sg / 2, su * 16, sd / 16, sms
            self._key = key
        return self._packed

    def forward(self, x):
        x = x.contiguous()
        gu, down, sg, su, sd, sms = self._pack()
        H, I = x.shape[-1], self.gate.out_features
        M = x.numel() // H
        mt = (M + 127) // 128
        q = x.new_empty((M, H), dtype=torch.int8)
        s = x.new_empty((M,), dtype=torch.float32)
        _norm[(M,)](x, self.norm_weight, q, s, self.eps, H, num_warps=1)
        a = _desc(x.new_empty((M, I), dtype=torch.float8_e4m3fn))
        t = mt * (I // 128)
        _gemm[(min(t, sms),)](_desc(q), gu, a, s, M, t, I // 128, H // 128, sg, su, True, num_warps=8)
        y = x.new_empty((M, H))
        t = mt * (H // 256)
        _gemm[(min(t, sms),)](a, down, _desc(y), x, M, t, H // 256, I // 128, sd, sd, False, num_warps=8)
        return y.view(x.shape)
