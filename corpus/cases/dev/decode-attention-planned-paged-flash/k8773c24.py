"""Paged grouped-query decode attention.

A work item is one cache head of one sequence over a range of tokens. Small
batches split the range and merge afterwards. Large ones run whole sequences,
from a persistent grid when there are many. Lengths never leave the GPU.
"""

import functools
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

TOKENS = 64
_scratch = {}


@triton.jit
def _attend(tensors, strides, seq, head, begin, end, scale, GEO: tl.constexpr):
    """Online softmax over [begin, end). Gives the output and its log2 weight."""
    GROUP: tl.constexpr = GEO[0]
    DIM: tl.constexpr = GEO[1]
    PAGE: tl.constexpr = GEO[2]
    BG: tl.constexpr = GEO[3]
    BD: tl.constexpr = GEO[4]
    BT: tl.constexpr = GEO[5]
    q, k, v, table = tensors
    sq, sk, sv, st = strides
    g = tl.arange(0, BG)
    d = tl.arange(0, BD)[None, :]
    query = tl.load(
        q + seq * sq[0] + (head * GROUP + g)[:, None] * sq[1] + d * sq[2],
        mask=(g < GROUP)[:, None] & (d < DIM),
        other=0.0,
    )
    peak = tl.full((BG,), -1e30, tl.float32)
    mass = tl.zeros((BG,), tl.float32)
    acc = tl.zeros((BG, BD), tl.float32)
    for start in range(begin, end, BT):
        t = start + tl.arange(0, BT)
        used = t < end
        page = tl.load(table + seq * st[0] + (t // PAGE) * st[1], used, 0)
        page = page.to(tl.int64)
        k_rows = page * sk[0] + (t % PAGE) * sk[1] + head * sk[2]
        v_rows = page * sv[0] + (t % PAGE) * sv[1] + head * sv[2]
        live = used[:, None] & (d < DIM)
        keys = tl.load(k + k_rows[:, None] + d * sk[3], live, 0.0)
        values = tl.load(v + v_rows[:, None] + d * sv[3], live, 0.0)
        score = tl.dot(query, tl.trans(keys)) * scale
        score = tl.where(used[None, :], score, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(score, 1))
        decay = tl.exp2(peak - new_peak)
        p = tl.exp2(score - new_peak[:, None])
        mass = mass * decay + tl.sum(p, 1)
        # Two terms keep the weights accurate when large values cancel.
        high = p.to(values.dtype)
        low = (p - high.to(tl.float32)).to(values.dtype)
        acc = tl.dot(high, values, acc * decay[:, None])
        acc = tl.dot(low, values, acc)
        peak = new_peak
    mass = tl.maximum(mass, 1e-30)
    return acc / mass[:, None], peak + tl.log2(mass)


@triton.jit
def _write_group(dst, item, result, GROUP: tl.constexpr, DIM: tl.constexpr):
    g = tl.arange(0, result.shape[0])[:, None]
    d = tl.arange(0, result.shape[1])[None, :]
    tl.store(dst + (item * GROUP + g) * DIM + d, result, (g < GROUP) & (d < DIM))


@triton.jit
def _whole_kernel(
    tensors,
    strides,
    lengths,
    out,
    length_stride,
    kv_heads,
    scale,
    GEO: tl.constexpr,
):
    head = tl.program_id(0)
    seq = tl.program_id(1)
    end = tl.load(lengths + seq * length_stride).to(tl.int32)
    result, _ = _attend(tensors, strides, seq, head, 0, end, scale, GEO)
    _write_group(out, seq * kv_heads + head, result, GEO[0], GEO[1])


@triton.jit
def _persistent_kernel(
    tensors,
    strides,
    lengths,
    out,
    length_stride,
    kv_heads,
    items,
    scale,
    GEO: tl.constexpr,
):
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        seq = item // kv_heads
        head = item % kv_heads
        end = tl.load(lengths + seq * length_stride).to(tl.int32)
        result, weight = _attend(tensors, strides, seq, head, 0, end, scale, GEO)
        _write_group(out, item, result, GEO[0], GEO[1])


@triton.jit
def _split_kernel(
    tensors,
    strides,
    lengths,
    partial,
    weights,
    length_stride,
    kv_heads,
    scale,
    SPLITS: tl.constexpr,
    GEO: tl.constexpr,
):
    GROUP: tl.constexpr = GEO[0]
    BT: tl.constexpr = GEO[5]
    head = tl.program_id(0)
    split = tl.program_id(1)
    seq = tl.program_id(2)
    length = tl.load(lengths + seq * length_stride).to(tl.int32)
    share = tl.cdiv(length, SPLITS * BT) * BT
    begin = split * share
    end = tl.minimum(begin + share, length)
    result, weight = _attend(tensors, strides, seq, head, begin, end, scale, GEO)
    slot = (seq * kv_heads + head) * SPLITS + split
    _write_group(partial, slot, result, GEO[0], GEO[1])
    g = tl.arange(0, weight.shape[0])
    tl.store(weights + slot * GROUP + g, weight, g < GROUP)


@triton.jit
def _merge_kernel(
    partial,
    weights,
    out,
    SPLITS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    BD: tl.constexpr,
):
    row = tl.program_id(0)
    slots = (row // GROUP * SPLITS + tl.arange(0, SPLITS)) * GROUP + row % GROUP
    d = tl.arange(0, BD)
    w = tl.load(weights + slots)
    w = tl.exp2(w - tl.max(w, 0))
    parts = tl.load(partial + slots[:, None] * DIM + d[None, :], d[None, :] < DIM, 0.0)
    merged = tl.sum(parts * w[:, None], 0) / tl.sum(w, 0)
    tl.store(out + row * DIM + d, merged, d < DIM)


class Plan(NamedTuple):
    regime: str
    grid: tuple
    geometry: tuple
    splits: int = 1


@functools.lru_cache(maxsize=512)
def make_plan(batch, heads, dim, page, kv_heads, max_pages, device):
    sms = torch.cuda.get_device_properties(device).multi_processor_count
    group = heads // kv_heads
    padded = [max(16, triton.next_power_of_2(n)) for n in (group, dim)]
    geometry = (group, dim, page, *padded, TOKENS)
    items = batch * kv_heads
    if items >= 16 * sms:
        return Plan("persistent", (2 * sms,), geometry)
    splits = 1
    blocks = triton.cdiv(max_pages * page, TOKENS)
    while 2 * items * splits < 3 * sms and 4 * splits <= blocks and splits < 32:
        splits *= 2
    if splits == 1:
        return Plan("whole", (kv_heads, batch), geometry)
    return Plan("split", (kv_heads, splits, batch), geometry, splits)


def _workspace(device, rows, dim):
    key = (device, torch.cuda.current_stream(device).cuda_stream, dim)
    held = _scratch.get(key)
    if held is None or held[1].numel() < rows:
        held = _scratch[key] = (
            torch.empty(rows, dim, device=device, dtype=torch.float32),
            torch.empty(rows, device=device, dtype=torch.float32),
        )
    return held


def _validate(q, k, v, table, lengths):
    if q.dim() != 3 or k.dim() != 4 or k.shape != v.shape:
        raise ValueError("expected a 3-d query and two 4-d caches of one shape")
    if q.shape[2] != k.shape[3] or q.shape[2] > 256:
        raise ValueError("head sizes must match and be at most 256")
    if q.shape[1] % k.shape[2]:
        raise ValueError("query heads must be a multiple of cache heads")
    if table.dim() != 2 or not lengths.shape == table.shape[:1] == q.shape[:1]:
        raise ValueError("table and lengths need one row for each sequence")
    if q.dtype not in (torch.bfloat16, torch.float16):
        raise TypeError("the query must be bfloat16 or float16")
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError("the query and caches must have one dtype")
    if table.is_floating_point() or lengths.is_floating_point():
        raise TypeError("table and lengths must hold integers")
    if not q.is_cuda or any(t.device != q.device for t in (k, v, table, lengths)):
        raise ValueError("all tensors must be on the same GPU")


def run(q, k_cache, v_cache, table, lengths):
    _validate(q, k_cache, v_cache, table, lengths)
    out = q.new_empty(q.shape)
    if not out.numel():
        return out
    batch, heads, dim = q.shape
    _, page, kv_heads, _ = k_cache.shape
    plan = make_plan(batch, heads, dim, page, kv_heads, table.shape[1], q.device)
    tensors = (q, k_cache, v_cache, table)
    strides = (q.stride(), k_cache.stride(), v_cache.stride(), table.stride())
    scale = math.log2(math.e) / math.sqrt(dim)
    stages = 5 if dim <= 128 else 3
    if plan.regime == "whole":
        _whole_kernel[plan.grid](
            tensors,
            strides,
            lengths,
            out,
            lengths.stride(0),
            kv_heads,
            scale,
            GEO=plan.geometry,
            num_stages=stages,
        )
    elif plan.regime == "persistent":
        _persistent_kernel[plan.grid](
            tensors,
            strides,
            lengths,
            out,
            lengths.stride(0),
            kv_heads,
            batch * kv_heads,
            scale,
            GEO=plan.geometry,
            num_stages=stages,
        )
    else:
        partial, weights = _workspace(q.device, batch * heads * plan.splits, dim)
        _split_kernel[plan.grid](
            tensors,
            strides,
            lengths,
            partial,
            weights,
            lengths.stride(0),
            kv_heads,
            scale,
            SPLITS=plan.splits,
            GEO=plan.geometry,
            num_stages=stages,
        )
        _merge_kernel[(batch * heads,)](
            partial,
            weights,
            out,
            SPLITS=plan.splits,
            GROUP=plan.geometry[0],
            DIM=dim,
            BD=plan.geometry[4],
            num_warps=1,
        )
    return out


if __name__ == "__main__":
    for batch, pages in [(1, 256), (3, 5), (32, 64), (320, 8)]:
        q = torch.randn(batch, 32, 128, device="cuda").bfloat16()
        kv = torch.randn(batch * pages, 2, 16, 8, 128, device="cuda").bfloat16()
        table = torch.randperm(batch * pages, device="cuda").view(batch, -1).int()
        lengths = torch.randint(1, pages * 16 + 1, (batch,), device="cuda").int()
        args = (q, kv[:, 0], kv[:, 1], table, lengths)
        got = run(*args).float()
        for i, n in enumerate(lengths.tolist()):
            k, v = kv[table[i].long()].transpose(0, 1).flatten(1, 2)[:, :n].float()
            s = torch.einsum("kgd,tkd->kgt", q[i].float().view(8, 4, 128), k)
            want = torch.einsum("kgt,tkd->kgd", (s / 128**0.5).softmax(-1), v)
            torch.testing.assert_close(got[i], want.flatten(0, 1), atol=1e-2, rtol=1e-2)
        ms = triton.testing.do_bench(lambda: run(*args))
        rate = lengths.sum().item() * 4096 / ms / 1e6
        print(f"{batch} x {pages} pages: {ms * 1e3:.1f} us, {rate:.0f} GB/s")
