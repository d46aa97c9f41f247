import sys
import torch
import triton
import triton.language as tl
from task import input_t, output_t
from utils import make_match_reference

if sys.stdout is None:
    sys.stdout = open("/dev/null", "w")
torch._dynamo.config.cache_size_limit = 64
torch.backends.cudnn.benchmark = True
_graphs, _calls = {}, {}


@triton.jit
def k(a_ptr, b_ptr, c_ptr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(c_ptr + i, tl.load(a_ptr + i) * tl.load(b_ptr + i))


def _launch(a, b, c):
    k[(a.numel() // 256,)](a, b, c, BLOCK=256)


def custom_kernel(data: input_t) -> output_t:
    a, b, c = data
    key = (a.data_ptr(), b.data_ptr(), c.data_ptr())
    graph = _graphs.get(key)
    if graph is not None:
        graph.replay()
        return c
    _calls[key] = _calls.get(key, 0) + 1
    if _calls[key] < 3:
        _launch(a, b, c)
        return c
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        _launch(a, b, c)
    torch.cuda.current_stream().wait_stream(side)
    try:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            _launch(a, b, c)
        _graphs[key] = graph
    except RuntimeError:
        pass
    return c
