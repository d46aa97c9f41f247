"""int8 x int8 product with the dequantization fused in.

Notebook (not run or timed; the figures are counted from the shapes):

  v1 "epilogue"    torch._int_mm, then one scaling kernel. Writes and rereads 67 MB of int32.
  v2 "pointers"    fused, with masked loads. Takes any shape, and builds no descriptors, so small
                   and unaligned problems still go here.
  v3 "tma"         a program per 128 x 128 tile, fed by TMA. Two programs fit an SM, so one's
                   epilogue can hide behind the other's MMAs. More L2 traffic than v4.
  v4 "persistent"  a program per SM, with 128 x 256 tiles. IN USE. 512 tiles on 132 SMs is 3.9
                   rounds, and the flattened loop fetches the next tile during the epilogue.

  Both operands are K-major as given, which is the only layout that int8 wgmma takes.
"""
import functools

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

VARIANT = "persistent"  # "epilogue" | "pointers" | "tma" | "persistent"
HALVE_EPILOGUE = True   # v4: half as many scales and biases in registers, half the store buffer
FLATTEN = True          # v4: pipeline across tiles
SMALL = 512 * 512       # outputs below this go to v2
TUNING = {
    "pointers": dict(BM=64, BN=128, BK=128, BAND=8, num_warps=4, num_stages=3),
    "tma": dict(BM=128, BN=128, BK=128, BAND=8, num_warps=4, num_stages=3),
    "persistent": dict(BM=128, BN=256, BK=128, BAND=8, num_warps=8, num_stages=3),
}


@triton.jit
def _tile_origin(tile, M, N, BM: tl.constexpr, BN: tl.constexpr, BAND: tl.constexpr):
    """Walks bands of BAND tile rows column by column, so neighbours share operands in L2."""
    per_band = BAND * tl.cdiv(N, BN)
    top = tile // per_band * BAND
    height = tl.minimum(tl.cdiv(M, BM) - top, BAND)
    within = tile % per_band
    return (top + within % height) * BM, within // height * BN


@triton.jit
def _dequantize(acc, AScale, WScale, Bias, m0, n0, M, N, BM: tl.constexpr, BN: tl.constexpr):
    rows = m0 + tl.arange(0, BM)
    cols = n0 + tl.arange(0, BN)
    a_scale = tl.load(AScale + rows, mask=rows < M, other=0.0)
    w_scale = tl.load(WScale + cols, mask=cols < N, other=0.0)
    bias = tl.load(Bias + cols, mask=cols < N, other=0.0)
    return (acc.to(tl.float32) * a_scale[:, None] * w_scale[None, :] + bias[None, :]).to(tl.float16)


@triton.jit
def _tile_offsets(m0, n0, M, N, BM: tl.constexpr, BN: tl.constexpr):
    rows = m0 + tl.arange(0, BM)
    cols = n0 + tl.arange(0, BN)
    return rows.to(tl.int64)[:, None] * N + cols[None, :], (rows < M)[:, None] & (cols < N)[None, :]


# ---------------------------------------------------------------- v1


@triton.jit
def _epilogue_kernel(Product, Out, AScale, WScale, Bias, M, N, BM: tl.constexpr, BN: tl.constexpr):
    m0 = tl.program_id(0) * BM
    n0 = tl.program_id(1) * BN
    at, inside = _tile_offsets(m0, n0, M, N, BM, BN)
    acc = tl.load(Product + at, mask=inside, other=0)
    tl.store(Out + at, _dequantize(acc, AScale, WScale, Bias, m0, n0, M, N, BM, BN), mask=inside)


# ---------------------------------------------------------------- v2


@triton.jit
def _pointer_kernel(
    A, W, Out, AScale, WScale, Bias, M, N, K,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BAND: tl.constexpr,
):
    m0, n0 = _tile_origin(tl.program_id(0), M, N, BM, BN, BAND)
    # Rows past an edge wrap round and are dropped at the store, so only K needs a mask.
    rows = ((m0 + tl.arange(0, BM)) % M).to(tl.int64)
    cols = ((n0 + tl.arange(0, BN)) % N).to(tl.int64)
    depth = tl.arange(0, BK)
    a_at = A + rows[:, None] * K + depth[None, :]
    w_at = W + cols[None, :] * K + depth[:, None]

    acc = tl.zeros([BM, BN], tl.int32)
    for k0 in range(0, K, BK):
        live = depth < K - k0
        a = tl.load(a_at + k0, mask=live[None, :], other=0)
        w = tl.load(w_at + k0, mask=live[:, None], other=0)
        acc = tl.dot(a, w, acc, out_dtype=tl.int32)

    at, inside = _tile_offsets(m0, n0, M, N, BM, BN)
    tl.store(Out + at, _dequantize(acc, AScale, WScale, Bias, m0, n0, M, N, BM, BN), mask=inside)


# ---------------------------------------------------------------- v3


@triton.jit
def _tma_kernel(
    a_desc, w_desc, out_desc, AScale, WScale, Bias, M, N, K,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BAND: tl.constexpr,
):
    # TMA pads loads with zeros and clips stores, so the edges need no masks.
    m0, n0 = _tile_origin(tl.program_id(0), M, N, BM, BN, BAND)
    acc = tl.zeros([BM, BN], tl.int32)
    for step in range(tl.cdiv(K, BK)):
        a = a_desc.load([m0, step * BK])
        w = w_desc.load([n0, step * BK])
        acc = tl.dot(a, w.T, acc, out_dtype=tl.int32)
    out_desc.store([m0, n0], _dequantize(acc, AScale, WScale, Bias, m0, n0, M, N, BM, BN))


# ---------------------------------------------------------------- v4


@triton.jit
def _persistent_kernel(
    a_desc, w_desc, out_desc, AScale, WScale, Bias, M, N, K,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BAND: tl.constexpr,
    PROGRAMS: tl.constexpr, HALVE: tl.constexpr, FLAT: tl.constexpr,
):
    tiles = tl.cdiv(M, BM) * tl.cdiv(N, BN)
    steps = tl.cdiv(K, BK)
    # The epilogue counts tiles for itself: a value shared with the loads would tie together
    # the first and last stages of the flattened pipeline.
    finished = tl.program_id(0) - PROGRAMS
    for tile in tl.range(tl.program_id(0), tiles, PROGRAMS, flatten=FLAT):
        m0, n0 = _tile_origin(tile, M, N, BM, BN, BAND)
        acc = tl.zeros([BM, BN], tl.int32)
        for step in range(steps):
            a = a_desc.load([m0, step * BK])
            w = w_desc.load([n0, step * BK])
            acc = tl.dot(a, w.T, acc, out_dtype=tl.int32)

        finished += PROGRAMS
        m1, n1 = _tile_origin(finished, M, N, BM, BN, BAND)
        if HALVE:
            left, right = tl.split(tl.permute(tl.reshape(acc, (BM, 2, BN // 2)), (0, 2, 1)))
            n2 = n1 + BN // 2
            out_desc.store([m1, n1], _dequantize(left, AScale, WScale, Bias, m1, n1, M, N, BM, BN // 2))
            out_desc.store([m1, n2], _dequantize(right, AScale, WScale, Bias, m1, n2, M, N, BM, BN // 2))
        else:
            out_desc.store([m1, n1], _dequantize(acc, AScale, WScale, Bias, m1, n1, M, N, BM, BN))


# ---------------------------------------------------------------- host


@functools.lru_cache(maxsize=None)
def _sm_count(device):
    return torch.cuda.get_device_properties(device).multi_processor_count


def _choose(a, w):
    (m, k), n = a.shape, w.shape[0]
    if VARIANT in ("tma", "persistent"):
        aligned = k % 16 == 0 and n % 8 == 0 and (a.data_ptr() | w.data_ptr()) % 16 == 0
        if not aligned or m * n < SMALL:
            return "pointers"
    return VARIANT


def _descriptors(a, w, out, tuning, store_width):
    return (
        TensorDescriptor.from_tensor(a, [tuning["BM"], tuning["BK"]]),
        TensorDescriptor.from_tensor(w, [tuning["BN"], tuning["BK"]]),
        TensorDescriptor.from_tensor(out, [tuning["BM"], store_width]),
    )


class ModelNew(nn.Module):
    def forward(self, a, w, a_scale, w_scale, bias):
        (m, k), n = a.shape, w.shape[0]
        if w.shape[1] != k or a_scale.numel() != m or w_scale.numel() != n or bias.numel() != n:
            raise ValueError("expected a (m, k), w (n, k), a_scale (m), w_scale (n) and bias (n)")
        a, w = a.contiguous(), w.contiguous()
        out = torch.empty((m, n), dtype=torch.float16, device=a.device)
        rest = (a_scale.contiguous(), w_scale.contiguous(), bias.contiguous(), m, n)

        variant = _choose(a, w)
        if variant == "epilogue":
            grid = (triton.cdiv(m, 16), triton.cdiv(n, 256))
            _epilogue_kernel[grid](torch._int_mm(a, w.t()), out, *rest, BM=16, BN=256)
            return out

        tuning = TUNING[variant]
        tiles = triton.cdiv(m, tuning["BM"]) * triton.cdiv(n, tuning["BN"])
        if variant == "pointers":
            _pointer_kernel[(tiles,)](a, w, out, *rest, k, **tuning)
        elif variant == "tma":
            _tma_kernel[(tiles,)](*_descriptors(a, w, out, tuning, tuning["BN"]), *rest, k, **tuning)
        else:
            sms = _sm_count(a.device)
            store_width = tuning["BN"] // 2 if HALVE_EPILOGUE else tuning["BN"]
            _persistent_kernel[(min(sms, tiles),)](
                *_descriptors(a, w, out, tuning, store_width), *rest, k,
                PROGRAMS=sms, HALVE=HALVE_EPILOGUE, FLAT=FLATTEN, **tuning,
            )
        return out
