import torch
import triton
import triton.language as tl

_buffers, _plans = {}, {}
_epoch = 0


def buffer(name, shape, dtype):
    key = (name, tuple(shape), dtype)
    if key not in _buffers:
        _buffers[key] = torch.zeros(shape, dtype=dtype, device="cuda")
    return _buffers[key]


@triton.jit
def partial(x_ptr, w_ptr, flag_ptr, epoch, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    tl.store(w_ptr + pid, tl.sum(tl.load(x_ptr + pid * BLOCK + tl.arange(0, BLOCK))))
    tl.atomic_xchg(flag_ptr + pid, epoch)


@triton.jit
def final(w_ptr, y_ptr, BLOCK: tl.constexpr):
    tl.store(y_ptr, tl.sum(tl.load(w_ptr + tl.arange(0, BLOCK))))


def plan(x):
    found = _plans.get(x.shape)
    if found is None:
        found = _plans[x.shape] = {"split": x.numel() > 4096, "pad": x.numel() % 1024 != 0, "warmed": False}
    return found


def run(x, out):
    global _epoch
    _epoch += 1
    if x.numel() == 0:
        out.zero_()
        return
    p = plan(x)
    if p["pad"]:
        buffer("padded", (2**20,), x.dtype)[: x.numel()].copy_(x)
    source = buffer("padded", (2**20,), x.dtype) if p["pad"] else x
    scratch = buffer("partial", (1024,), torch.float32)
    partial[(1024,)](source, scratch if p["split"] else out, buffer("flags", (1024,), torch.int32), _epoch, BLOCK=1024)
    if p["split"]:
        final[(1,)](scratch, out, BLOCK=1024)
    if not p["warmed"]:
        torch.cuda.synchronize()
        p["warmed"] = True
