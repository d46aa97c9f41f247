"""RMS norm, SwiGLU and residual for serving, in bfloat16.

Gate and up rows are interleaved once, so one GEMM yields both. Each of the two
GEMMs is planned on its own: split-K for decode batches, persistent TMA for
prefill, and a masked tiled kernel for everything else.
"""

from dataclasses import dataclass

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def _swiglu(gate, up):
    # Round where the unfused layer rounds.
    gate = gate.to(tl.bfloat16).to(tl.float32)
    up = up.to(tl.bfloat16).to(tl.float32)
    act = (gate * tl.sigmoid(gate)).to(tl.bfloat16).to(tl.float32)
    return (act * up).to(tl.bfloat16)


@triton.jit
def _add_residual(acc, residual):
    return (acc.to(tl.bfloat16).to(tl.float32) + residual).to(tl.bfloat16)


@triton.jit
def _tile_coords(tile, tiles_m, tiles_n):
    first = tile // (8 * tiles_n) * 8
    height = tl.minimum(tiles_m - first, 8)
    local = tile % (8 * tiles_n)
    return first + local % height, local // height


@triton.jit
def _repack_kernel(src, dst, cols, stride_r, stride_c, pitch, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(src + row * stride_r + col * stride_c, col < cols)
    tl.store(dst + row * pitch + col, value, col < cols)


@triton.jit
def _rms_kernel(x, weight, out, cols, stride_r, stride_c, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    col = tl.arange(0, BLOCK)
    live = col < cols
    h = tl.load(x + row * stride_r + col * stride_c, live, 0.0).to(tl.float32)
    h *= tl.rsqrt(tl.sum(h * h, 0) / cols + eps)
    w = tl.load(weight + col, live, 0.0).to(tl.float32)
    h = h.to(tl.bfloat16).to(tl.float32) * w
    tl.store(out + row * cols + col, h.to(tl.bfloat16), live)


@triton.jit
def _accumulate(a, w, rows, cols, M, N, K, begin, end, BK: tl.constexpr):
    ks = tl.arange(0, BK)
    a_ptrs = a + (rows % M).to(tl.int64)[:, None] * K + ks[None, :]
    w_ptrs = w + (cols % N).to(tl.int64)[None, :] * K + ks[:, None]
    acc = tl.zeros((rows.shape[0], cols.shape[0]), tl.float32)
    for k in range(begin, end, BK):
        live = k + ks < K
        lhs = tl.load(a_ptrs + k, live[None, :], 0.0)
        rhs = tl.load(w_ptrs + k, live[:, None], 0.0)
        acc = tl.dot(lhs, rhs, acc)
    return acc


@triton.jit
def _tiled_kernel(
    a,
    w,
    residual,
    out,
    M,
    N,
    K,
    stride_rm,
    stride_rn,
    GATED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    tm, tn = _tile_coords(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN))
    rows = tm * BM + tl.arange(0, BM)
    cols = tn * BN + tl.arange(0, BN)
    acc = _accumulate(a, w, rows, cols, M, N, K, 0, K, BK)
    r = rows.to(tl.int64)[:, None]
    if GATED:
        gate, up = tl.split(tl.reshape(acc, (BM, BN // 2, 2)))
        c = tn * (BN // 2) + tl.arange(0, BN // 2)[None, :]
        tl.store(out + r * (N // 2) + c, _swiglu(gate, up), (r < M) & (c < N // 2))
    else:
        c = cols[None, :]
        live = (r < M) & (c < N)
        skip = tl.load(residual + r * stride_rm + c * stride_rn, live, 0.0)
        tl.store(out + r * N + c, _add_residual(acc, skip), live)


@triton.jit
def _split_kernel(
    a,
    w,
    partial,
    M,
    N,
    K,
    CHUNK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    split = tl.program_id(1)
    rows = tl.arange(0, BM)
    cols = tl.program_id(0) * BN + tl.arange(0, BN)
    begin = split * CHUNK
    end = tl.minimum(begin + CHUNK, K)
    acc = _accumulate(a, w, rows, cols, M, N, K, begin, end, BK)
    live = (rows < M)[:, None] & (cols < N)[None, :]
    tl.store(partial + (split * M + rows[:, None]) * N + cols[None, :], acc, live)


@triton.jit
def _reduce_kernel(
    partial,
    residual,
    out,
    M,
    N,
    stride_rm,
    stride_rn,
    SPLITS: tl.constexpr,
    GATED: tl.constexpr,
    BN: tl.constexpr,
):
    row = tl.program_id(1)
    cols = tl.program_id(0) * BN + tl.arange(0, BN)
    acc = tl.zeros((BN,), tl.float32)
    for split in tl.static_range(SPLITS):
        acc += tl.load(partial + (split * M + row) * N + cols, cols < N, 0.0)
    if GATED:
        gate, up = tl.split(tl.reshape(acc, (BN // 2, 2)))
        half = tl.program_id(0) * (BN // 2) + tl.arange(0, BN // 2)
        tl.store(out + row * (N // 2) + half, _swiglu(gate, up), half < N // 2)
    else:
        skip = tl.load(residual + row * stride_rm + cols * stride_rn, cols < N, 0.0)
        tl.store(out + row * N + cols, _add_residual(acc, skip), cols < N)


@triton.jit
def _persistent_kernel(
    a_desc,
    w_desc,
    out_desc,
    residual,
    M,
    N,
    K,
    stride_rm,
    stride_rn,
    PROGRAMS: tl.constexpr,
    GATED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    tiles_m = tl.cdiv(M, BM)
    tiles_n = tl.cdiv(N, BN)
    steps = tl.cdiv(K, BK)
    # The epilogue has its own counter, so it does not depend on the prologue.
    done = tl.program_id(0) - PROGRAMS
    for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, PROGRAMS, flatten=True):
        tm, tn = _tile_coords(tile, tiles_m, tiles_n)
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(steps):
            lhs = a_desc.load([tm * BM, step * BK])
            rhs = w_desc.load([tn * BN, step * BK])
            acc = tl.dot(lhs, rhs.T, acc)
        done += PROGRAMS
        em, en = _tile_coords(done, tiles_m, tiles_n)
        if GATED:
            gate, up = tl.split(tl.reshape(acc, (BM, BN // 2, 2)))
            out_desc.store([em * BM, en * (BN // 2)], _swiglu(gate, up))
        else:
            left, right = tl.split(acc.reshape(BM, 2, BN // 2).permute(0, 2, 1))
            r = (em * BM + tl.arange(0, BM)).to(tl.int64)[:, None]
            c = en * BN + tl.arange(0, BN // 2)[None, :]
            ptrs = residual + r * stride_rm + c * stride_rn
            skip = tl.load(ptrs, (r < M) & (c < N), 0.0)
            out_desc.store([em * BM, en * BN], _add_residual(left, skip))
            ptrs += (BN // 2) * stride_rn
            skip = tl.load(ptrs, (r < M) & (c + BN // 2 < N), 0.0)
            out_desc.store([em * BM, en * BN + BN // 2], _add_residual(right, skip))


@dataclass(frozen=True)
class GemmPlan:
    regime: str
    bm: int
    bn: int
    programs: int
    splits: int = 1
    chunk: int = 0
    bk: int = 64


def plan_gemm(m, n, k, device):
    props = torch.cuda.get_device_properties(device)
    sms = props.multi_processor_count
    if m <= 64:
        tiles = triton.cdiv(n, 64)
        wanted = max(1, min(8, 2 * sms // tiles))
        chunk = triton.cdiv(k, wanted * 64) * 64
        bm = max(16, triton.next_power_of_2(m))
        return GemmPlan("split", bm, 64, tiles, triton.cdiv(k, chunk), chunk)
    tiles = triton.cdiv(m, 128) * triton.cdiv(n, 256)
    if props.major == 9 and k % 8 == 0 and n % 16 == 0 and 4 * tiles >= 3 * sms:
        return GemmPlan("persistent", 128, 256, min(tiles, sms))
    return GemmPlan("tiled", 64, 128, triton.cdiv(m, 64) * triton.cdiv(n, 128))


class Projection:
    """One planned GEMM, bound to its input workspace and packed weight."""

    def __init__(self, a, weight, gated):
        self.a, self.weight, self.gated = a, weight, gated
        self.dims = (a.shape[0], *weight.shape)
        self.plan = plan = plan_gemm(*self.dims, a.device)
        if plan.regime == "split":
            shape = (plan.splits, *self.dims[:2])
            self.partial = a.new_empty(shape, dtype=torch.float32)
        elif plan.regime == "persistent":
            self.a_desc = TensorDescriptor.from_tensor(a, [plan.bm, plan.bk])
            self.w_desc = TensorDescriptor.from_tensor(weight, [plan.bn, plan.bk])
        self.launch = getattr(self, "_" + plan.regime)

    def _split(self, residual, out):
        plan = self.plan
        m, n, _ = self.dims
        _split_kernel[(plan.programs, plan.splits)](
            self.a,
            self.weight,
            self.partial,
            *self.dims,
            CHUNK=plan.chunk,
            BM=plan.bm,
            BN=plan.bn,
            BK=plan.bk,
            num_stages=4,
        )
        _reduce_kernel[(triton.cdiv(n, 512), m)](
            self.partial,
            residual,
            out,
            m,
            n,
            *residual.stride(),
            SPLITS=plan.splits,
            GATED=self.gated,
            BN=512,
        )

    def _tiled(self, residual, out):
        plan = self.plan
        _tiled_kernel[(plan.programs,)](
            self.a,
            self.weight,
            residual,
            out,
            *self.dims,
            *residual.stride(),
            GATED=self.gated,
            BM=plan.bm,
            BN=plan.bn,
            BK=plan.bk,
            num_stages=4,
        )

    def _persistent(self, residual, out):
        plan = self.plan
        _persistent_kernel[(plan.programs,)](
            self.a_desc,
            self.w_desc,
            TensorDescriptor.from_tensor(out, [plan.bm, plan.bn // 2]),
            residual,
            *self.dims,
            *residual.stride(),
            PROGRAMS=plan.programs,
            GATED=self.gated,
            BM=plan.bm,
            BN=plan.bn,
            BK=plan.bk,
            num_warps=8,
            num_stages=3,
        )


def _repack(src, dst):
    rows, cols = src.shape
    _repack_kernel[(rows, triton.cdiv(cols, 1024))](
        src,
        dst,
        cols,
        *src.stride(),
        dst.stride(0),
        BLOCK=1024,
    )


class ModelNew(nn.Module):
    MAX_WORKSPACES = 8

    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.hidden, self.intermediate, self.eps = hidden, intermediate, eps
        self._stamp = None
        self._workspaces = {}

    def _check(self, x):
        if not x.is_cuda or x.device != self.norm_weight.device:
            raise ValueError("input and weights must be on the same GPU")
        if x.dtype != torch.bfloat16 or self.norm_weight.dtype != x.dtype:
            raise TypeError("input and weights must be bfloat16")
        if x.dim() == 0 or x.shape[-1] != self.hidden:
            raise ValueError(f"expected (..., {self.hidden}), got {tuple(x.shape)}")

    def _refresh_weights(self):
        gate, up, down = weights = self.gate.weight, self.up.weight, self.down.weight
        stamp = [(w.data_ptr(), w._version) for w in weights]
        if stamp == self._stamp:
            return
        self._gate_up = gate.new_empty(2 * self.intermediate, self.hidden)
        self._down = down.new_empty(down.shape)
        _repack(gate, self._gate_up[0::2])
        _repack(up, self._gate_up[1::2])
        _repack(down, self._down)
        self._workspaces.clear()
        self._stamp = stamp

    def _projections(self, x):
        tokens = x.shape[0]
        key = (tokens, torch.cuda.current_stream().cuda_stream)
        if key not in self._workspaces:
            if len(self._workspaces) >= self.MAX_WORKSPACES:
                del self._workspaces[next(iter(self._workspaces))]
            self._workspaces[key] = (
                Projection(x.new_empty(tokens, self.hidden), self._gate_up, True),
                Projection(x.new_empty(tokens, self.intermediate), self._down, False),
            )
        return self._workspaces[key]

    def forward(self, x):
        self._check(x)
        flat = x.reshape(-1, self.hidden)
        out = flat.new_empty(flat.shape)
        if flat.shape[0]:
            self._refresh_weights()
            expand, contract = self._projections(flat)
            _rms_kernel[(flat.shape[0],)](
                flat,
                self.norm_weight,
                expand.a,
                self.hidden,
                *flat.stride(),
                self.eps,
                BLOCK=triton.next_power_of_2(self.hidden),
            )
            expand.launch(flat, contract.a)
            contract.launch(flat, out)
        return out.view(x.shape)


if __name__ == "__main__":

    def eager(m, x):
        h = x.float()
        h = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + m.eps)
        h = h.to(x.dtype) * m.norm_weight
        return x + m.down(nn.functional.silu(m.gate(h)) * m.up(h))

    torch.set_grad_enabled(False)
    for hidden, inner in [(1024, 2816), (200, 333)]:
        layer = ModelNew(hidden, inner, 1e-6).cuda()
        for tokens in (1, 37, 300, 4096, 4099):
            x = torch.randn(tokens, hidden, device="cuda").bfloat16()
            for v in (x, x.t().contiguous().t()):
                want = eager(layer, v)
                torch.testing.assert_close(layer(v), want, atol=2e-2, rtol=2e-2)
            ms = triton.testing.do_bench(lambda: layer(x))
            regimes = [p.plan.regime for p in layer._projections(x)]
            print(f"{tokens}x{hidden}x{inner} {regimes}: {ms * 1e3:.1f} us")
