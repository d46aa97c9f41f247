"""MoE with both expert GEMMs in one kernel, replayed from a CUDA graph.

A program takes 64 routed rows of one expert. It walks the intermediate width in
chunks and keeps the full 64 x hidden result in registers, so the activation is
never written. Routing hands out rows with one atomic per expert and block.
The routing kernel also stages x, so the graph sees fixed addresses.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl

E = 8
SMEM = 227 * 1024


@triton.jit
def stage_and_route(x, experts, xs, lists, fill, pairs, H: tl.constexpr, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    e = tl.load(experts + i, mask=i < pairs, other=-1)
    ids = tl.arange(0, 8)
    hot = (e[:, None] == ids[None, :]).to(tl.int32)
    base = tl.atomic_add(fill + ids * 32, tl.sum(hot, 0), sem="relaxed")
    rank = tl.sum(hot * (tl.cumsum(hot, 0) - 1 + base[None, :]), 1)
    tl.store(lists + e * pairs + rank, i, mask=i < pairs)
    j = tl.program_id(0) * (B // 2 * H) + tl.arange(0, B // 2 * H)
    tl.store(xs + j, tl.load(x + j, mask=j < pairs // 2 * H, eviction_policy="evict_first"), mask=j < pairs // 2 * H)


@triton.jit
def expert_ffn(xs, w1, w2, lists, fill, ys, pairs, H: tl.constexpr, I: tl.constexpr, BM: tl.constexpr, BI: tl.constexpr):
    ids = tl.arange(0, 8)
    sizes = tl.load(fill + ids * 32)
    blocks = tl.cdiv(sizes, BM)
    done = tl.cumsum(blocks, 0) <= tl.program_id(0)
    e = tl.sum(done.to(tl.int32))
    if e >= 8:
        return
    r = (tl.program_id(0) - tl.sum(tl.where(done, blocks, 0))) * BM + tl.arange(0, BM)
    real = r < tl.sum(tl.where(ids == e, sizes, 0))
    pair = tl.load(lists + e * pairs + r, mask=real, other=0)
    h = tl.arange(0, H)
    a = tl.load(xs + (pair // 2)[:, None] * H + h[None, :])
    p1 = w1 + e * (2 * I * H) + tl.arange(0, 2 * BI)[None, :] * H + h[:, None]
    p2 = w2 + e * (H * I) + tl.arange(0, BI)[:, None] * H + h[None, :]
    acc = tl.zeros((BM, H), tl.float32)
    for _ in range(I // BI):
        both = tl.dot(a, tl.load(p1)).to(tl.bfloat16).to(tl.float32)
        gate, up = tl.split(tl.reshape(both, (BM, BI, 2)))
        act = (gate / (1.0 + tl.exp(-gate))).to(tl.bfloat16).to(tl.float32) * up
        acc = tl.dot(act.to(tl.bfloat16), tl.load(p2), acc)
        p1 += 2 * BI * H
        p2 += BI * H
    tl.store(ys + pair[:, None] * H + h[None, :], acc.to(tl.bfloat16), mask=real[:, None])


@triton.jit
def blend(ys, weights, out, H: tl.constexpr):
    t = tl.program_id(0)
    h = tl.arange(0, H)
    y0 = tl.load(ys + 2 * t * H + h).to(tl.float32)
    y1 = tl.load(ys + (2 * t + 1) * H + h).to(tl.float32)
    tl.store(out + t * H + h, (y0 * tl.load(weights + 2 * t) + y1 * tl.load(weights + 2 * t + 1)).to(tl.bfloat16))


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        self.gate_up = nn.Parameter((torch.randn(E, 2 * intermediate, hidden) * hidden**-0.5).bfloat16())
        self.down = nn.Parameter((torch.randn(E, hidden, intermediate) * intermediate**-0.5).bfloat16())
        self._w = None
        self._graphs = {}
        self._smem = 2 * (64 * hidden + 3 * intermediate * hidden)

    def _capture(self, x):
        tokens, hid = x.shape
        inter = self.down.shape[2]
        if self._w is None:
            self._w = (self.gate_up.detach().view(E, 2, inter, hid).transpose(1, 2).contiguous(),
                       self.down.detach().transpose(1, 2).contiguous())
        pairs = 2 * tokens
        xs, ys = torch.zeros_like(x), x.new_empty(pairs, hid)
        lists = torch.zeros(E * pairs, dtype=torch.int32, device=x.device)
        fill = torch.zeros(E * 32, dtype=torch.int32, device=x.device)

        def body():
            expert_ffn[(pairs // 64 + E,)](xs, *self._w, lists, fill, ys, pairs, hid, inter, 64, 16,
                                           num_warps=8, num_stages=3)
            fill.zero_()

        body()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            body()
        self._graphs[tokens] = (graph, xs, ys, lists, fill)
        return self._graphs[tokens]

    def _by_expert(self, x, experts, weights):
        acc = torch.zeros_like(x, dtype=torch.float32)
        for e, (w1, w2) in enumerate(zip(self.gate_up, self.down)):
            gate, up = (x @ w1.T).chunk(2, 1)
            share = torch.where(experts == e, weights, 0.0).sum(1, keepdim=True)
            acc += share * ((nn.functional.silu(gate) * up) @ w2.T)
        return acc.to(x.dtype)

    def forward(self, x, experts, weights):
        x = x.contiguous()
        tokens, hid = x.shape
        if self._smem > SMEM:
            return self._by_expert(x, experts, weights)
        graph, xs, ys, lists, fill = self._graphs.get(tokens) or self._capture(x)
        stage_and_route[(triton.cdiv(2 * tokens, 64),)](x, experts.contiguous(), xs, lists, fill, 2 * tokens, hid, 64,
                                                        num_warps=8)
        graph.replay()
        out = torch.empty_like(x)
        blend[(tokens,)](ys, weights.contiguous(), out, hid, num_warps=2)
        return out
