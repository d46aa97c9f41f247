import torch
import triton
import triton.language as tl


@triton.jit
def k(a_ptr, c_ptr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(c_ptr + i, tl.exp(tl.load(a_ptr + i)))


class Runner:
    def __init__(self, example, body):
        self.x = example.clone()
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            for _ in range(3):
                body(self.x)
        stream.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.y = body(self.x)

    def __call__(self, x):
        if x.data_ptr() != self.x.data_ptr():
            self.x.copy_(x, non_blocking=True)
        self.graph.replay()
        return self.y.clone()


class ModelNew(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.linear = torch.nn.Linear(n, n)
        self.runners = {}

    def body(self, x):
        h = self.linear(x)
        y = torch.empty_like(h)
        k[(h.numel() // 256,)](h, y, BLOCK=256)
        return y.sum(1)

    def forward(self, x):
        if x.shape not in self.runners:
            self.runners[x.shape] = Runner(x, self.body)
        return self.runners[x.shape](x)
