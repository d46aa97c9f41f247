"""RMS norm, SwiGLU MLP and residual in bfloat16.

Gate and up rows are interleaved into one matrix. One wide accumulator then holds
both, and the activation happens in registers.

prefill: norm kernel, persistent TMA gate/up GEMM, persistent TMA down GEMM.
batch:   norm kernel, plain tiled GEMMs.
decode:  the norm is fused into gate/up. The down GEMM is split along K.
"""

import functools
from typing import NamedTuple

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


class Cfg(NamedTuple):
    block_m: int
    block_n: int
    block_k: int
    num_warps: int
    num_stages: int
    group_m: int = 8

    def meta(self):
        return dict(
            BLOCK_M=self.block_m,
            BLOCK_N=self.block_n,
            BLOCK_K=self.block_k,
            num_warps=self.num_warps,
            num_stages=self.num_stages,
        )


# (most rows, regime, gate/up tile, down tile)
REGIMES = (
    (16, "decode", Cfg(16, 64, 128, 4, 4), Cfg(16, 64, 64, 4, 4)),
    (64, "decode", Cfg(64, 64, 128, 4, 3), Cfg(64, 64, 64, 4, 4)),
    (1023, "batch", Cfg(64, 128, 64, 4, 4), Cfg(64, 64, 64, 4, 5)),
    (None, "prefill", Cfg(128, 256, 64, 8, 4), Cfg(128, 256, 64, 8, 3, 4)),
)

# Shared memory for a block, in KB. The prefill tiles need 208.
SHARED_KB = {"sm80": 163, "sm89": 99, "sm90": 227, "sm100": 227}


@triton.jit
def grouped_order(tile, tiles_m, tiles_n, GROUP_M: tl.constexpr):
    per_group = GROUP_M * tiles_n
    top = (tile // per_group) * GROUP_M
    height = tl.minimum(tiles_m - top, GROUP_M)
    inside = tile % per_group
    return top + inside % height, inside // height


@triton.jit
def gated(acc, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    g, u = tl.split(tl.reshape(acc, (BLOCK_M, BLOCK_N // 2, 2)))
    return (tl.fdiv(g, 1.0 + tl.exp2(-1.4426950408889634 * g)) * u).to(tl.bfloat16)


@triton.jit
def rms_norm_rows(
    x_ptr,
    gain_ptr,
    normed_ptr,
    M,
    eps,
    HIDDEN: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
):
    offs_m = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    offs_h = tl.arange(0, PADDED)
    mask = (offs_m[:, None] < M) & (offs_h[None, :] < HIDDEN)
    offs = offs_m[:, None] * HIDDEN + offs_h[None, :]
    x = tl.load(x_ptr + offs, mask=mask, other=0.0).to(tl.float32)
    gain = tl.load(gain_ptr + offs_h, mask=offs_h < HIDDEN, other=0.0)
    inv = tl.rsqrt(tl.sum(x * x, axis=1) / HIDDEN + eps)
    unit = (x * inv[:, None]).to(tl.bfloat16).to(tl.float32)
    y = unit * gain.to(tl.float32)[None, :]
    tl.store(normed_ptr + offs, y.to(tl.bfloat16), mask=mask)


# --- prefill ---------------------------------------------------------------


@triton.jit
def gate_up_persistent(
    normed_desc,
    weight_desc,
    act_desc,
    M,
    HIDDEN: tl.constexpr,
    INTER: tl.constexpr,
    NUM_SMS: tl.constexpr,
    GROUP_M: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    tiles_m = tl.cdiv(M, BLOCK_M)
    tiles_n = tl.cdiv(2 * INTER, BLOCK_N)
    store_tile = tl.program_id(0) - NUM_SMS
    for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, NUM_SMS, flatten=True):
        pid_m, pid_n = grouped_order(tile, tiles_m, tiles_n, GROUP_M)
        acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
        for ki in range(HIDDEN // BLOCK_K):
            a = normed_desc.load([pid_m * BLOCK_M, ki * BLOCK_K])
            b = weight_desc.load([pid_n * BLOCK_N, ki * BLOCK_K])
            acc = tl.dot(a, b.T, acc)
        store_tile += NUM_SMS
        out_m, out_n = grouped_order(store_tile, tiles_m, tiles_n, GROUP_M)
        # Two narrow stores leave shared memory for a fourth stage.
        act = tl.reshape(gated(acc, BLOCK_M, BLOCK_N), (BLOCK_M, 2, BLOCK_N // 4))
        act0, act1 = tl.split(tl.permute(act, (0, 2, 1)))
        column = out_n * (BLOCK_N // 2)
        act_desc.store([out_m * BLOCK_M, column], act0)
        act_desc.store([out_m * BLOCK_M, column + BLOCK_N // 4], act1)


@triton.jit
def down_persistent(
    act_desc,
    weight_desc,
    x_desc,
    out_desc,
    M,
    HIDDEN: tl.constexpr,
    INTER: tl.constexpr,
    NUM_SMS: tl.constexpr,
    GROUP_M: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    tiles_m = tl.cdiv(M, BLOCK_M)
    tiles_n = tl.cdiv(HIDDEN, BLOCK_N)
    for tile in range(tl.program_id(0), tiles_m * tiles_n, NUM_SMS):
        pid_m, pid_n = grouped_order(tile, tiles_m, tiles_n, GROUP_M)
        row = pid_m * BLOCK_M
        col = pid_n * BLOCK_N
        acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
        for ki in range(INTER // BLOCK_K):
            a = act_desc.load([row, ki * BLOCK_K])
            b = weight_desc.load([col, ki * BLOCK_K])
            acc = tl.dot(a, b.T, acc)
        pieces = tl.reshape(acc, (BLOCK_M, 2, BLOCK_N // 2))
        acc0, acc1 = tl.split(tl.permute(pieces, (0, 2, 1)))
        acc0 += x_desc.load([row, col]).to(tl.float32)
        out_desc.store([row, col], acc0.to(tl.bfloat16))
        acc1 += x_desc.load([row, col + BLOCK_N // 2]).to(tl.float32)
        out_desc.store([row, col + BLOCK_N // 2], acc1.to(tl.bfloat16))


# --- batch -----------------------------------------------------------------


@triton.jit
def tiled_matmul(
    a_ptr,
    b_ptr,
    c_ptr,
    x_ptr,
    M,
    N: tl.constexpr,
    K: tl.constexpr,
    EPILOGUE: tl.constexpr,
    GROUP_M: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    pid_m, pid_n = grouped_order(
        tl.program_id(0), tl.cdiv(M, BLOCK_M), N // BLOCK_N, GROUP_M
    )
    offs_m = pid_m * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = pid_n * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + tl.minimum(offs_m, M - 1)[:, None] * K + offs_k[None, :]
    b_ptrs = b_ptr + offs_n[None, :] * K + offs_k[:, None]
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for _ in range(K // BLOCK_K):
        acc = tl.dot(tl.load(a_ptrs), tl.load(b_ptrs), acc)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K
    valid = offs_m[:, None] < M
    if EPILOGUE == "swiglu":
        offs_i = pid_n * (BLOCK_N // 2) + tl.arange(0, BLOCK_N // 2)
        tl.store(
            c_ptr + offs_m[:, None] * (N // 2) + offs_i[None, :],
            gated(acc, BLOCK_M, BLOCK_N),
            mask=valid,
        )
    else:
        offs = offs_m[:, None] * N + offs_n[None, :]
        acc += tl.load(x_ptr + offs, mask=valid, other=0.0).to(tl.float32)
        tl.store(c_ptr + offs, acc.to(tl.bfloat16), mask=valid)


# --- decode ----------------------------------------------------------------


@triton.jit
def norm_gate_up_skinny(
    x_ptr,
    gain_ptr,
    weight_ptr,
    act_ptr,
    M,
    eps,
    HIDDEN: tl.constexpr,
    INTER: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    pid = tl.program_id(0)
    offs_m = tl.arange(0, BLOCK_M)
    offs_n = pid * BLOCK_N + tl.arange(0, BLOCK_N)
    valid = offs_m[:, None] < M
    squares = tl.zeros((BLOCK_M,), dtype=tl.float32)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, HIDDEN, BLOCK_K):
        offs_k = k + tl.arange(0, BLOCK_K)
        x = tl.load(
            x_ptr + offs_m[:, None] * HIDDEN + offs_k[None, :],
            mask=valid,
            other=0.0,
        ).to(tl.float32)
        gain = tl.load(gain_ptr + offs_k).to(tl.float32)
        w = tl.load(weight_ptr + offs_n[None, :] * HIDDEN + offs_k[:, None])
        squares += tl.sum(x * x, axis=1)
        acc = tl.dot((x * gain[None, :]).to(tl.bfloat16), w, acc)
    acc *= tl.rsqrt(squares / HIDDEN + eps)[:, None]
    offs_i = pid * (BLOCK_N // 2) + tl.arange(0, BLOCK_N // 2)
    tl.store(
        act_ptr + offs_m[:, None] * INTER + offs_i[None, :],
        gated(acc, BLOCK_M, BLOCK_N),
        mask=valid,
    )


@triton.jit
def down_split_k(
    act_ptr,
    weight_ptr,
    partial_ptr,
    M,
    HIDDEN: tl.constexpr,
    INTER: tl.constexpr,
    SPLITS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    split = tl.program_id(1)
    offs_m = tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    valid = offs_m[:, None] < M
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for step in range(INTER // SPLITS // BLOCK_K):
        offs_k = split * (INTER // SPLITS) + step * BLOCK_K + tl.arange(0, BLOCK_K)
        a = tl.load(
            act_ptr + offs_m[:, None] * INTER + offs_k[None, :],
            mask=valid,
            other=0.0,
        )
        w = tl.load(weight_ptr + offs_n[None, :] * INTER + offs_k[:, None])
        acc = tl.dot(a, w, acc)
    tl.store(
        partial_ptr + (split * M + offs_m)[:, None] * HIDDEN + offs_n[None, :],
        acc,
        mask=valid,
    )


@triton.jit
def sum_splits(
    partial_ptr,
    x_ptr,
    out_ptr,
    numel,
    SPLITS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < numel
    total = tl.load(x_ptr + offs, mask=mask, other=0.0).to(tl.float32)
    for split in tl.static_range(SPLITS):
        total += tl.load(partial_ptr + split * numel + offs, mask=mask, other=0.0)
    tl.store(out_ptr + offs, total.to(tl.bfloat16), mask=mask)


# --- dispatch --------------------------------------------------------------


@functools.lru_cache(maxsize=None)
def sm_count(device):
    return torch.cuda.get_device_properties(device).multi_processor_count


@functools.lru_cache(maxsize=None)
def tiles_fit(device):
    major, minor = torch.cuda.get_device_capability(device)
    return SHARED_KB.get(f"sm_{major}{minor}", 48) >= 208


def lookup(rows):
    for most, regime, first, second in REGIMES:
        if most is None or rows <= most:
            return regime, first, second


def split_count(inter, block_k, limit=12):
    steps = inter // block_k
    return max(s for s in range(1, limit + 1) if steps % s == 0)


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        bf16 = torch.bfloat16
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=bf16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=bf16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=bf16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=bf16)
        self.eps = eps
        self.hidden = hidden
        self.inter = intermediate
        assert hidden % 128 == 0 and intermediate % 64 == 0
        self._fused = None
        self._source = None
        self._scratch = {}

    def _refresh(self):
        gate, up, down = self.gate.weight, self.up.weight, self.down.weight
        source = (gate.data_ptr(), gate._version, up._version, down.data_ptr())
        if source != self._source:
            stacked = torch.stack((gate.detach(), up.detach()), dim=1)
            self._fused = stacked.view(2 * self.inter, self.hidden)
            self._source = source
            self._scratch = {}

    def _workspace(self, rows):
        if rows in self._scratch:
            return self._scratch[rows]
        regime, first, second = lookup(rows)
        ws = {
            "run": getattr(ModelNew, "_" + regime),
            "first": first,
            "second": second,
            "act": self._fused.new_empty(rows, self.inter),
        }
        if regime == "decode":
            ws["splits"] = split_count(self.inter, second.block_k)
            ws["partial"] = self._fused.new_empty(
                ws["splits"], rows, self.hidden, dtype=torch.float32
            )
        else:
            ws["normed"] = self._fused.new_empty(rows, self.hidden)
        if regime == "prefill":
            make = TensorDescriptor.from_tensor
            ws["gate_up"] = (
                make(ws["normed"], [first.block_m, first.block_k]),
                make(self._fused, [first.block_n, first.block_k]),
                make(ws["act"], [first.block_m, first.block_n // 4]),
            )
            ws["down"] = (
                make(ws["act"], [second.block_m, second.block_k]),
                make(self.down.weight.detach(), [second.block_n, second.block_k]),
            )
        self._scratch[rows] = ws
        return ws

    def _normalize(self, x, normed):
        rows = x.shape[0]
        rms_norm_rows[(triton.cdiv(rows, 4),)](
            x,
            self.norm_weight,
            normed,
            rows,
            self.eps,
            HIDDEN=self.hidden,
            PADDED=triton.next_power_of_2(self.hidden),
            ROWS=4,
            num_warps=4,
        )

    def _prefill(self, x, out, ws):
        first, second = ws["first"], ws["second"]
        sms = sm_count(x.device)
        self._normalize(x, ws["normed"])
        gate_up_persistent[(sms,)](
            *ws["gate_up"],
            x.shape[0],
            HIDDEN=self.hidden,
            INTER=self.inter,
            NUM_SMS=sms,
            GROUP_M=first.group_m,
            **first.meta(),
        )
        box = [second.block_m, second.block_n // 2]
        down_persistent[(sms,)](
            *ws["down"],
            TensorDescriptor.from_tensor(x, box),
            TensorDescriptor.from_tensor(out, box),
            x.shape[0],
            HIDDEN=self.hidden,
            INTER=self.inter,
            NUM_SMS=sms,
            GROUP_M=second.group_m,
            **second.meta(),
        )

    def _batch(self, x, out, ws):
        rows = x.shape[0]
        self._normalize(x, ws["normed"])
        stages = (
            (ws["normed"], self._fused, ws["act"], ws["first"], "swiglu"),
            (ws["act"], self.down.weight, out, ws["second"], "residual"),
        )
        for a, b, c, cfg, epilogue in stages:
            n, k = b.shape
            tiled_matmul[(triton.cdiv(rows, cfg.block_m) * (n // cfg.block_n),)](
                a,
                b,
                c,
                x,
                rows,
                N=n,
                K=k,
                EPILOGUE=epilogue,
                GROUP_M=cfg.group_m,
                **cfg.meta(),
            )

    def _decode(self, x, out, ws):
        first, second = ws["first"], ws["second"]
        rows = x.shape[0]
        norm_gate_up_skinny[(2 * self.inter // first.block_n,)](
            x,
            self.norm_weight,
            self._fused,
            ws["act"],
            rows,
            self.eps,
            HIDDEN=self.hidden,
            INTER=self.inter,
            **first.meta(),
        )
        down_split_k[(self.hidden // second.block_n, ws["splits"])](
            ws["act"],
            self.down.weight,
            ws["partial"],
            rows,
            HIDDEN=self.hidden,
            INTER=self.inter,
            SPLITS=ws["splits"],
            **second.meta(),
        )
        sum_splits[(triton.cdiv(x.numel(), 512),)](
            ws["partial"],
            x,
            out,
            x.numel(),
            SPLITS=ws["splits"],
            BLOCK=512,
        )

    def _portable(self, x):
        h = x.float()
        h = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + self.eps)
        h = h.to(x.dtype) * self.norm_weight
        return x + self.down(nn.functional.silu(self.gate(h)) * self.up(h))

    def forward(self, x):
        if not (x.is_cuda and tiles_fit(x.device)):
            return self._portable(x)
        self._refresh()
        flat = x.contiguous().view(-1, self.hidden)
        out = torch.empty_like(flat)
        ws = self._workspace(flat.shape[0])
        ws["run"](self, flat, out, ws)
        return out.view(x.shape)


if __name__ == "__main__":
    import torch.nn.functional as F

    mlp = ModelNew(1024, 2816, 1e-6).cuda().requires_grad_(False)

    def eager(x):
        h = F.rms_norm(x.float(), (1024,), eps=mlp.eps).bfloat16() * mlp.norm_weight
        return x + mlp.down(F.silu(mlp.gate(h)) * mlp.up(h))

    for rows in (2, 37, 300, 1111, 4096):
        x = torch.randn(1, rows, 1024, device="cuda", dtype=torch.bfloat16) / 4
        ok = torch.allclose(mlp(x), eager(x), atol=2e-2, rtol=2e-2)
        ms = triton.testing.do_bench(lambda: mlp(x))
        tflops = 6 * rows * 1024 * 2816 / ms / 1e9
        print(f"{rows:5d} {lookup(rows)[0]:8s} ok={ok} {tflops:6.1f} TFLOP/s")
