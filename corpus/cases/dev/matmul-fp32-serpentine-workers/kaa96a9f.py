import torch
import triton
import triton.language as tl

_compute = torch.cuda.Stream(priority=-1)
_WORKERS = 3 * torch.cuda.get_device_properties(0).multi_processor_count


@triton.jit
def serpentine(A, B, C, M, N, K, SIDE: tl.constexpr, STEP: tl.constexpr):
    across = tl.cdiv(N, SIDE)
    edge = tl.arange(0, SIDE)
    for t in range(tl.program_id(0), tl.cdiv(M, SIDE) * across, tl.num_programs(0)):
        # odd tile rows run right to left, so the B panel at the turn is still in L2
        i = t // across
        j = tl.where(i % 2 == 0, t % across, across - 1 - t % across)
        r = (i * SIDE + edge)[:, None]
        c = (j * SIDE + edge)[None, :]
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for k0 in range(0, K, STEP):
            kk = k0 + tl.arange(0, STEP)
            lhs = tl.load(A + r * K + kk[None, :], (r < M) & (kk[None, :] < K), 0.0)
            rhs = tl.load(B + kk[:, None] * N + c, (kk[:, None] < K) & (c < N), 0.0)
            total = tl.dot(lhs, rhs, total, input_precision="ieee")
        tl.store(C + r * N + c, total, (r < M) & (c < N))


def custom_kernel(data):
    a, b = data
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    tiles = triton.cdiv(M, 64) * triton.cdiv(N, 64)
    here = torch.cuda.current_stream()
    _compute.wait_stream(here)
    with torch.cuda.stream(_compute):
        serpentine[(min(tiles, _WORKERS),)](a, b, c, M, N, K, SIDE=64, STEP=16, num_warps=4)
    # the allocator has to know about the second stream
    for t in (a, b, c):
        t.record_stream(_compute)
    here.wait_stream(_compute)
    return c
