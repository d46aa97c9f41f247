import cuda.tile as ct
import torch


@ct.kernel
def double(x, y, TILE: ct.Constant[int]):
    ct.store(y, index=(ct.bid(0),), tile=2 * ct.load(x, index=(ct.bid(0),), shape=(TILE,)))


def run(x):
    y = torch.empty_like(x)
    ct.launch(torch.cuda.current_stream(), (x.numel() // 256,), double, (x.exp(), y, 256))
    return y
