"""Top-2 gated experts as two grouped GEMMs.

tiny     every expert sees every token, so there is no routing pass
general  pairs are sorted by expert, then plain tiled GEMMs run on the groups
tma      the same sort, with TMA loads and a persistent down projection

All paths round to bfloat16 where the eager layer does.
"""

from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

EXPERTS = 8
TOP_K = 2
TINY_TOKENS = 64
TMA_TOKENS = 1024


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    k: int
    warps: int
    stages: int


# (up, down). Both GEMMs of a regime share m, since groups are padded to it.
TILES = {
    "tiny": (Tile(32, 64, 128, 4, 3), Tile(32, 32, 128, 4, 3)),
    "general": (Tile(64, 128, 64, 4, 3), Tile(64, 64, 64, 4, 4)),
    "tma": (Tile(128, 128, 64, 4, 3), Tile(128, 128, 64, 4, 3)),
}


@triton.jit
def _swiglu(acc, BM: tl.constexpr, BN: tl.constexpr):
    # Even columns are gates. Odd columns are the matching up values.
    gate, up = tl.split(tl.reshape(acc, (BM, BN // 2, 2)))
    gate = gate.to(tl.bfloat16).to(tl.float32)
    up = up.to(tl.bfloat16).to(tl.float32)
    act = tl.fdiv(gate, 1.0 + tl.exp(-gate)).to(tl.bfloat16).to(tl.float32)
    return (act * up).to(tl.bfloat16)


@triton.jit
def _locate(counts, tile, E: tl.constexpr, BM: tl.constexpr):
    """Row tile -> (expert, first row within its group, size of the group)."""
    ids = tl.arange(0, E)
    tiles = tl.cdiv(counts, BM)
    done = tl.cumsum(tiles, 0) <= tile
    expert = tl.sum(done.to(tl.int32), 0)
    first = tl.sum(tl.where(done, tiles, 0), 0)
    size = tl.sum(tl.where(ids == expert, counts, 0), 0)
    return expert, (tile - first) * BM, size


@triton.jit
def route_kernel(
    experts_ptr,
    slots_ptr,
    counts_ptr,
    pairs,
    BLOCK: tl.constexpr,
):
    expert = tl.program_id(0)
    chunk = tl.program_id(1)
    lane = tl.arange(0, BLOCK)

    # Counting the earlier chunks again avoids atomics and a memset.
    seen = tl.zeros((BLOCK,), tl.int32)
    for c in range(0, chunk):
        earlier = tl.load(experts_ptr + c * BLOCK + lane)
        seen += (earlier == expert).to(tl.int32)
    base = tl.sum(seen, 0)

    pair = chunk * BLOCK + lane
    mine = tl.load(experts_ptr + pair, mask=pair < pairs, other=-1) == expert
    hits = mine.to(tl.int32)
    rank = base + tl.cumsum(hits, 0) - 1
    tl.store(slots_ptr + expert * pairs + rank, pair, mask=mine)
    if chunk == tl.num_programs(1) - 1:
        tl.store(counts_ptr + expert, base + tl.sum(hits, 0))


@triton.jit
def tiny_up_kernel(
    x_ptr,
    w_ptr,
    h_ptr,
    tokens,
    D: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    col = tl.program_id(0)
    expert = tl.program_id(1)
    rows = tl.program_id(2) * BM + tl.arange(0, BM)
    live = rows[:, None] < tokens
    w_rows = expert * 2 * I + col * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, D, BK):
        ks = k + tl.arange(0, BK)
        a = tl.load(x_ptr + rows[:, None] * D + ks[None, :], mask=live, other=0.0)
        b = tl.load(w_ptr + w_rows[None, :] * D + ks[:, None])
        acc = tl.dot(a, b, acc)
    cols = col * (BN // 2) + tl.arange(0, BN // 2)
    dst = h_ptr + (expert * tokens + rows[:, None]) * I + cols[None, :]
    tl.store(dst, _swiglu(acc, BM, BN), mask=live)


@triton.jit
def tiny_down_kernel(
    h_ptr,
    w_ptr,
    experts_ptr,
    y_ptr,
    tokens,
    D: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    cols = tl.program_id(0) * BN + tl.arange(0, BN)
    expert = tl.program_id(1)
    rows = tl.program_id(2) * BM + tl.arange(0, BM)
    live = rows < tokens
    src = h_ptr + (expert * tokens + rows[:, None]) * I
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, I, BK):
        ks = k + tl.arange(0, BK)
        a = tl.load(src + ks[None, :], mask=live[:, None], other=0.0)
        b = tl.load(w_ptr + (expert * D + cols[None, :]) * I + ks[:, None])
        acc = tl.dot(a, b, acc)
    y = acc.to(tl.bfloat16)
    for choice in tl.static_range(2):
        pair = rows * 2 + choice
        mine = tl.load(experts_ptr + pair, mask=live, other=-1) == expert
        tl.store(y_ptr + pair[:, None] * D + cols[None, :], y, mask=mine[:, None])


@triton.jit
def grouped_up_kernel(
    x_ptr,
    w,
    slots_ptr,
    counts_ptr,
    h_ptr,
    pairs,
    E: tl.constexpr,
    D: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TMA: tl.constexpr,
):
    col = tl.program_id(0)
    tile = tl.program_id(1)
    counts = tl.load(counts_ptr + tl.arange(0, E))
    expert, start, size = _locate(counts, tile, E, BM)
    if expert < E:
        rank = start + tl.arange(0, BM)
        # Padding rows read token 0. The down kernels drop them.
        pair = tl.load(slots_ptr + expert * pairs + rank, mask=rank < size, other=0)
        ks = tl.arange(0, BK)
        src = x_ptr + (pair // 2)[:, None] * D + ks[None, :]
        w_row = expert * 2 * I + col * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, D // BK):
            a = tl.load(src + k * BK)
            if TMA:
                b = w.load([w_row, k * BK]).T
            else:
                ns = w_row + tl.arange(0, BN)
                b = tl.load(w + ns[None, :] * D + k * BK + ks[:, None])
            acc = tl.dot(a, b, acc)
        rows = tile * BM + tl.arange(0, BM)
        cols = col * (BN // 2) + tl.arange(0, BN // 2)
        tl.store(h_ptr + rows[:, None] * I + cols[None, :], _swiglu(acc, BM, BN))


@triton.jit
def grouped_down_kernel(
    h_ptr,
    w_ptr,
    slots_ptr,
    counts_ptr,
    y_ptr,
    pairs,
    E: tl.constexpr,
    D: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    cols = tl.program_id(0) * BN + tl.arange(0, BN)
    tile = tl.program_id(1)
    counts = tl.load(counts_ptr + tl.arange(0, E))
    expert, start, size = _locate(counts, tile, E, BM)
    if expert < E:
        rows = tile * BM + tl.arange(0, BM)
        ks = tl.arange(0, BK)
        a_ptrs = h_ptr + rows[:, None] * I + ks[None, :]
        b_ptrs = w_ptr + (expert * D + cols[None, :]) * I + ks[:, None]
        acc = tl.zeros((BM, BN), tl.float32)
        for _ in range(0, I // BK):
            acc = tl.dot(tl.load(a_ptrs), tl.load(b_ptrs), acc)
            a_ptrs += BK
            b_ptrs += BK
        rank = start + tl.arange(0, BM)
        live = rank < size
        pair = tl.load(slots_ptr + expert * pairs + rank, mask=live, other=0)
        dst = y_ptr + pair[:, None] * D + cols[None, :]
        tl.store(dst, acc.to(tl.bfloat16), mask=live[:, None])


@triton.jit
def persistent_down_kernel(
    h_desc,
    w_desc,
    slots_ptr,
    counts_ptr,
    y_ptr,
    pairs,
    E: tl.constexpr,
    D: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    counts = tl.load(counts_ptr + tl.arange(0, E))
    total = tl.sum(tl.cdiv(counts, BM), 0) * (D // BN)
    for work in range(tl.program_id(0), total, tl.num_programs(0)):
        tile = work // (D // BN)
        col = (work % (D // BN)) * BN
        expert, start, size = _locate(counts, tile, E, BM)
        rank = start + tl.arange(0, BM)
        live = rank < size
        pair = tl.load(slots_ptr + expert * pairs + rank, mask=live, other=0)
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, I // BK):
            a = h_desc.load([tile * BM, k * BK])
            b = w_desc.load([expert * D + col, k * BK])
            acc = tl.dot(a, b.T, acc)
        dst = y_ptr + pair[:, None] * D + col + tl.arange(0, BN)[None, :]
        tl.store(dst, acc.to(tl.bfloat16), mask=live[:, None])


@triton.jit
def combine_kernel(
    y_ptr,
    weights_ptr,
    out_ptr,
    tokens,
    D: tl.constexpr,
    BT: tl.constexpr,
    BD: tl.constexpr,
):
    rows = tl.program_id(0) * BT + tl.arange(0, BT)[:, None]
    cols = tl.arange(0, BD)[None, :]
    mask = (rows < tokens) & (cols < D)
    acc = tl.zeros((BT, BD), tl.float32)
    for choice in tl.static_range(2):
        pair = rows * 2 + choice
        share = tl.load(weights_ptr + pair, mask=rows < tokens, other=0.0)
        y = tl.load(y_ptr + pair * D + cols, mask=mask, other=0.0)
        acc += share * y.to(tl.float32)
    tl.store(out_ptr + rows * D + cols, acc.to(tl.bfloat16), mask=mask)


def pick_regime(tokens):
    if tokens <= TINY_TOKENS:
        return "tiny"
    return "tma" if tokens >= TMA_TOKENS else "general"


class Workspace:
    """Buffers, descriptors and launch options for one token count."""

    def __init__(self, tokens, w_up, w_down, hidden, inter):
        device = w_up.device
        self.regime = pick_regime(tokens)
        self.up, self.down = TILES[self.regime]
        self.tokens = tokens
        self.pairs = tokens * TOP_K
        self.row_tiles = triton.cdiv(self.pairs, self.up.m) + EXPERTS - 1
        if self.regime == "tiny":
            rows = EXPERTS * tokens
        else:
            rows = self.row_tiles * self.up.m
        self.h = w_up.new_empty((rows, inter))
        self.y = w_up.new_zeros((self.pairs, hidden))
        self.slots = torch.empty(EXPERTS * self.pairs, dtype=torch.int32, device=device)
        self.counts = torch.empty(EXPERTS, dtype=torch.int32, device=device)
        self.up_options = self._options(self.up, hidden, inter)
        self.down_options = self._options(self.down, hidden, inter)
        self.w_up, self.w_down = w_up, w_down
        if self.regime == "tma":
            describe = TensorDescriptor.from_tensor
            self.w_up = describe(w_up, [self.up.n, self.up.k])
            self.w_down = describe(w_down, [self.down.n, self.down.k])
            self.h_desc = describe(self.h, [self.down.m, self.down.k])
            self.sms = torch.cuda.get_device_properties(device).multi_processor_count

    @staticmethod
    def _options(tile, hidden, inter):
        return dict(
            D=hidden,
            I=inter,
            BM=tile.m,
            BN=tile.n,
            BK=tile.k,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        if hidden % 128 or intermediate % 128:
            raise ValueError("hidden and intermediate must be multiples of 128")
        gate_up = torch.randn(EXPERTS, 2 * intermediate, hidden) * hidden**-0.5
        self.gate_up = nn.Parameter(gate_up.bfloat16())
        down = torch.randn(EXPERTS, hidden, intermediate) * intermediate**-0.5
        self.down = nn.Parameter(down.bfloat16())
        self.hidden = hidden
        self.inter = intermediate
        self._stamp = None
        self._packed = None
        self._spaces = {}

    def _check(self, x, experts, weights):
        if x.dim() != 2 or x.shape[1] != self.hidden:
            raise ValueError(f"x must be (tokens, {self.hidden}), got {x.shape}")
        if experts.shape != (x.shape[0], TOP_K) or weights.shape != experts.shape:
            raise ValueError("experts and weights must be (tokens, 2)")
        if x.dtype != torch.bfloat16 or weights.dtype != torch.float32:
            raise TypeError("x must be bfloat16 and weights float32")
        if experts.dtype != torch.int32:
            raise TypeError("experts must be int32")
        if not (x.is_cuda and experts.is_cuda and weights.is_cuda):
            raise ValueError("inputs must be on the GPU")

    def _workspace(self, tokens):
        stamp = tuple((p.data_ptr(), p._version) for p in (self.gate_up, self.down))
        if stamp != self._stamp:
            halves = self.gate_up.detach().view(EXPERTS, 2, self.inter, self.hidden)
            self._packed = (
                halves.transpose(1, 2).contiguous().view(-1, self.hidden),
                self.down.detach().view(-1, self.inter),
            )
            self._spaces.clear()
            self._stamp = stamp
        key = (tokens, torch.cuda.current_stream().cuda_stream)
        if key not in self._spaces:
            self._spaces[key] = Workspace(
                tokens,
                *self._packed,
                self.hidden,
                self.inter,
            )
        return self._spaces[key]

    def _run_tiny(self, ws, x, experts):
        blocks = triton.cdiv(ws.tokens, ws.up.m)
        tiny_up_kernel[(2 * self.inter // ws.up.n, EXPERTS, blocks)](
            x,
            ws.w_up,
            ws.h,
            ws.tokens,
            **ws.up_options,
        )
        tiny_down_kernel[(self.hidden // ws.down.n, EXPERTS, blocks)](
            ws.h,
            ws.w_down,
            experts,
            ws.y,
            ws.tokens,
            **ws.down_options,
        )

    def _run_grouped(self, ws, x, experts):
        tma = ws.regime == "tma"
        route_kernel[(EXPERTS, triton.cdiv(ws.pairs, 2048))](
            experts,
            ws.slots,
            ws.counts,
            ws.pairs,
            BLOCK=2048,
            num_warps=8,
        )
        grouped_up_kernel[(2 * self.inter // ws.up.n, ws.row_tiles)](
            x,
            ws.w_up,
            ws.slots,
            ws.counts,
            ws.h,
            ws.pairs,
            E=EXPERTS,
            TMA=tma,
            **ws.up_options,
        )
        col_tiles = self.hidden // ws.down.n
        if tma:
            grid = (min(2 * ws.sms, col_tiles * ws.row_tiles),)
            kernel, h = persistent_down_kernel, ws.h_desc
        else:
            grid = (col_tiles, ws.row_tiles)
            kernel, h = grouped_down_kernel, ws.h
        kernel[grid](
            h,
            ws.w_down,
            ws.slots,
            ws.counts,
            ws.y,
            ws.pairs,
            E=EXPERTS,
            **ws.down_options,
        )

    def forward(self, x, experts, weights):
        self._check(x, experts, weights)
        x = x.contiguous()
        tokens = x.shape[0]
        if tokens == 0:
            return torch.empty_like(x)
        ws = self._workspace(tokens)
        if ws.regime == "tiny":
            self._run_tiny(ws, x, experts.contiguous())
        else:
            self._run_grouped(ws, x, experts.contiguous())
        out = torch.empty_like(x)
        combine_kernel[(triton.cdiv(tokens, 4),)](
            ws.y,
            weights.contiguous(),
            out,
            tokens,
            D=self.hidden,
            BT=4,
            BD=triton.next_power_of_2(self.hidden),
            num_warps=4,
        )
        return out


if __name__ == "__main__":

    def eager(layer, x, experts, weights):
        total = torch.zeros_like(x, dtype=torch.float32)
        for e in range(EXPERTS):
            token, choice = torch.where(experts == e)
            gate, up = (x[token] @ layer.gate_up[e].T).chunk(2, -1)
            y = (F.silu(gate) * up) @ layer.down[e].T
            total.index_add_(0, token, y.float() * weights[token, choice, None])
        return total.bfloat16()

    torch.set_grad_enabled(False)
    layer = ModelNew(512, 1024).cuda()
    for n in (3, 29, 300, 4096):
        for spread in (1, EXPERTS):
            args = (
                torch.randn(n, 512, device="cuda").bfloat16(),
                torch.randint(spread, (n, TOP_K), device="cuda").int(),
                torch.randn(n, TOP_K, device="cuda").softmax(-1),
            )
            want = eager(layer, *args)
            torch.testing.assert_close(layer(*args), want, atol=2e-2, rtol=2e-2)
        ms = triton.testing.do_bench(lambda: layer(*args))
        print(f"{n:5d} tokens  {pick_regime(n):8s}{ms * 1e3:8.1f} us")
