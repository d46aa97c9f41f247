import torch
import triton
import triton.language as tl


# ---- v1: three sweeps over the row ----
@triton.jit
def softmax_sweeps(src, dst, width, STEP: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * width
    lane = tl.arange(0, STEP)
    top = tl.full((STEP,), -1e30, tl.float32)
    for at in range(0, width, STEP):
        top = tl.maximum(top, tl.load(src + base + at + lane, mask=at + lane < width, other=-1e30))
    shift = tl.max(top, 0)
    total = tl.zeros((STEP,), tl.float32)
    for at in range(0, width, STEP):
        total += tl.exp(tl.load(src + base + at + lane, mask=at + lane < width, other=-1e30) - shift)
    norm = 1.0 / tl.sum(total, 0)
    for at in range(0, width, STEP):
        piece = tl.load(src + base + at + lane, mask=at + lane < width, other=0.0)
        tl.store(dst + base + at + lane, tl.exp(piece - shift) * norm, mask=at + lane < width)


def launch_sweeps(x, out):
    softmax_sweeps[(len(x),)](x, out, x.shape[1], STEP=1024)


# ---- v2: the row is split in two halves that stay in registers ----
@triton.jit
def softmax_halves(src, dst, width, HALF: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * width
    left = tl.arange(0, HALF)
    right = left + HALF // 2
    a = tl.load(src + base + left, mask=left < width, other=-1e30)
    b = tl.load(src + base + right, mask=right < width, other=-1e30)
    shift = tl.max(tl.maximum(a, b), 0)
    a = tl.exp(a - shift)
    b = tl.exp(b - shift)
    norm = 1.0 / tl.sum(a + b, 0)
    tl.store(dst + base + left, a * norm, mask=left < width)
    tl.store(dst + base + right, b * norm, mask=right < width)


def launch_halves(x, out):
    half = max(512, triton.next_power_of_2(x.shape[1]) // 2)
    softmax_halves[(len(x),)](x, out, x.shape[1], HALF=half, num_warps=8)


# The variant that run() uses.
launch = launch_sweeps


def run(x, out):
    if x.dim() != 2 or out.shape != x.shape:
        raise ValueError("expected two matrices of one shape")
    launch(x.contiguous(), out)


# Latest revision: reads each row once.
launch = launch_halves
