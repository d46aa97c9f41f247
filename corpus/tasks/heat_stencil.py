import torch
import torch.nn as nn

TOLERANCE = 1e-4
SHAPES = [(4096, 4096), (131, 77)]
REHEARSAL_SHAPE = (9, 12)


class Model(nn.Module):
    """Explicit steps of the heat equation on a grid whose border stays fixed."""

    def __init__(self, steps, rate):
        super().__init__()
        self.steps = steps
        self.rate = rate

    def forward(self, grid):
        for _ in range(self.steps):
            centre = grid[1:-1, 1:-1]
            around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
            grid = grid.clone()
            grid[1:-1, 1:-1] = centre + self.rate * (around - 4 * centre)
        return grid


def get_init_inputs():
    return [4, 0.2]


def get_inputs(shape=SHAPES[0]):
    return [torch.rand(shape)]
