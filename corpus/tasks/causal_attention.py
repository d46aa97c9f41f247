import torch

CONTRACT = {
    "summary": "Inputs (q, k, v). Return softmax(q k^T / sqrt(dim)) v, where each position attends to "
    "itself and those before it.",
    "dtype": "float16",
    "max_error": 0.004,
    "shapes": "q, k and v are contiguous (batch, heads, length, dim), with any length up to 2048 and a "
    "dim of 32 or 64. The benchmark uses (4, 16, 1024, 64).",
    "values": "finite, up to 20 in size. The benchmark draws all three from a standard normal.",
}
SHAPES = [(4, 16, 1024, 64), (2, 3, 150, 64), (1, 2, 7, 32)]
REHEARSAL_SHAPE = (1, 1, 64, 64)


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        wide = torch.promote_types(q.dtype, torch.float32)
        scores = q.to(wide) @ k.to(wide).mT / q.shape[-1] ** 0.5
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        return (scores.masked_fill(future, -torch.inf).softmax(dim=-1) @ v.to(wide)).to(q.dtype)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape).half() for _ in range(3)]


def get_varied_inputs(shape=SHAPES[0]):
    return [(2 * torch.randn(shape)).half(), (2 * torch.randn(shape)).half(), (torch.randn(shape) + 1).half()]
