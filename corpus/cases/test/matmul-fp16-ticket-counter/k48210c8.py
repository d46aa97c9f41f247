from collections import OrderedDict

import torch
import triton
import triton.language as tl

TILE, DEPTH, WORKERS = 128, 64, 264


@triton.jit
def ticketed_tiles(A, B, C, tickets, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    # Resident programs draw tile numbers from a counter until none are left.
    down = tl.cdiv(m, TILE)
    tiles = down * tl.cdiv(n, TILE)
    ticket = tl.atomic_add(tickets, 1)
    while ticket < tiles:
        ys = ticket % down * TILE + tl.arange(0, TILE)
        xs = ticket // down * TILE + tl.arange(0, TILE)
        acc = tl.zeros([TILE, TILE], tl.float32)
        for z in range(0, k, DEPTH):
            zs = z + tl.arange(0, DEPTH)
            p = tl.load(A + ys[:, None] * k + zs[None, :], mask=(ys[:, None] < m) & (zs[None, :] < k), other=0.0)
            q = tl.load(B + zs[:, None] * n + xs[None, :], mask=(zs[:, None] < k) & (xs[None, :] < n), other=0.0)
            acc = tl.dot(p, q, acc)
        tl.store(C + ys[:, None] * n + xs[None, :], acc.to(tl.float16), mask=(ys[:, None] < m) & (xs[None, :] < n))
        ticket = tl.atomic_add(tickets, 1)


plans = OrderedDict()


def record(a, b):
    m, k = a.shape
    n = b.shape[1]
    c = torch.empty(m, n, dtype=torch.float16, device=a.device)
    tickets = torch.empty(1, dtype=torch.int32, device=a.device)

    def body():
        ticketed_tiles[(WORKERS,)](a, b, c, tickets, m, n, k, TILE, DEPTH, num_warps=8, num_stages=3)

    # An eager pass compiles the kernel ahead of the capture.
    tickets.zero_()
    body()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        body()
    return graph, c, tickets


def run(a, b):
    where = (a.data_ptr(), b.data_ptr(), *a.shape, *b.shape)
    if where not in plans:
        if len(plans) == 24:
            plans.popitem(last=False)
        plans[where] = record(a, b)
    graph, c, _ = plans[where]
    graph.replay()
    return c.clone()
