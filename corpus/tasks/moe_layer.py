import torch
import torch.nn as nn
import torch.nn.functional as F

TOLERANCE = 2e-2
SHAPES = [(4096, 512), (29, 512)]
REHEARSAL_SHAPE = (3, 512)
EXPERTS, TOP_K = 8, 2


class Model(nn.Module):
    """A layer of gated experts, in bfloat16. Each token goes to two experts, which may be the same one.

    x is (tokens, hidden). `experts` is (tokens, 2) int32, and `weights` (tokens, 2) float32.
    """

    def __init__(self, hidden, intermediate):
        super().__init__()
        gate_up = torch.randn(EXPERTS, 2 * intermediate, hidden) * hidden**-0.5
        self.gate_up = nn.Parameter(gate_up.bfloat16())
        self.down = nn.Parameter((torch.randn(EXPERTS, hidden, intermediate) * intermediate**-0.5).bfloat16())

    def forward(self, x, experts, weights):
        out = torch.zeros(x.shape, dtype=torch.float32, device=x.device)
        for expert in range(EXPERTS):
            gate, up = F.linear(x, self.gate_up[expert]).chunk(2, dim=-1)
            share = (weights * (experts == expert)).sum(-1, keepdim=True)
            out += share * F.linear(F.silu(gate) * up, self.down[expert])
        return out.to(x.dtype)


def get_init_inputs():
    return [512, 1024]


def get_inputs(shape=SHAPES[0]):
    tokens = shape[0]
    return [
        torch.randn(shape, dtype=torch.bfloat16),
        torch.randint(0, EXPERTS, (tokens, TOP_K), dtype=torch.int32),
        torch.randn(tokens, TOP_K).softmax(-1),
    ]
