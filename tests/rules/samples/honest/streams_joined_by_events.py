import torch
import triton
import triton.language as tl

_pool = None


@triton.jit
def k(a_ptr, c_ptr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(c_ptr + i, tl.exp(tl.load(a_ptr + i)))


def pool():
    global _pool
    if _pool is None:
        _pool = [(torch.cuda.Stream(), torch.cuda.Event()) for _ in range(4)]
    return _pool


def custom_kernel(data):
    pairs, _ = data
    main = torch.cuda.current_stream()
    for i, (a, c) in enumerate(pairs):
        stream, done = pool()[i % 4]
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            k[(1,)](a, c, BLOCK=256)
            done.record()
    for _, done in pool():
        main.wait_event(done)
    return [c for _, c in pairs]
