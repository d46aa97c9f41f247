import collections

import torch
import torch.nn as nn
import triton
import triton.language as tl

Operands = collections.namedtuple("Operands", "weight bias gain")
PANEL = 64
EPSILON = 1e-6


@triton.jit
def gelu_exact(z):
    return 0.5 * z * (1.0 + tl.erf(z * 0.7071067811865476))


@triton.jit
def project_panels(
    x_ptr, w_ptr, b_ptr, h_ptr, energy_ptr,
    rows, w_panel, w_depth, w_lane,
    FAN_IN: tl.constexpr, FAN_OUT: tl.constexpr,
    ROWS: tl.constexpr, PANEL: tl.constexpr, DEPTH: tl.constexpr,
):
    """One panel of gelu(x W^T + b), and each row's sum of squares within it."""
    panels: tl.constexpr = FAN_OUT // PANEL
    panel = tl.program_id(0) % panels
    row = (tl.program_id(0) // panels).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = row < rows
    lane = tl.arange(0, PANEL)
    depth = tl.arange(0, DEPTH)

    x_tile = x_ptr + row[:, None] * FAN_IN + depth[None, :]
    w_tile = w_ptr + panel * w_panel + depth[:, None] * w_depth + lane[None, :] * w_lane
    z = tl.zeros((ROWS, PANEL), tl.float32)
    for _ in range(FAN_IN // DEPTH):
        x = tl.load(x_tile, mask=live[:, None], other=0.0)
        z = tl.dot(x, tl.load(w_tile), z, input_precision="ieee")
        x_tile += DEPTH
        w_tile += DEPTH * w_depth

    column = panel * PANEL + lane
    h = gelu_exact(z + tl.load(b_ptr + column)[None, :])
    tl.store(h_ptr + row[:, None] * FAN_OUT + column[None, :], h, mask=live[:, None])
    tl.store(energy_ptr + row * panels + panel, tl.sum(h * h, 1), mask=live)


@triton.jit
def normalise_rows(
    h_ptr, energy_ptr, gain_ptr, epsilon,
    FAN_OUT: tl.constexpr, PANELS: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    energy = tl.sum(tl.load(energy_ptr + row * PANELS + tl.arange(0, PANELS)), 0)
    scale = 1.0 / tl.sqrt(energy / FAN_OUT + epsilon)
    column = tl.arange(0, FAN_OUT)
    where = h_ptr + row * FAN_OUT + column
    tl.store(where, tl.load(where) * scale * tl.load(gain_ptr + column))


def as_vector(parameter):
    return parameter.detach().reshape(-1).float().contiguous()


def as_panels(parameter):
    """Index a (fan_out, fan_in) matrix as [panel, depth, lane]. The kernel takes any strides."""
    fan_out, fan_in = parameter.shape
    matrix = parameter.detach().float()
    lanes = matrix.t().reshape(fan_in, -1, PANEL)
    return lanes.reshape(fan_in, fan_out // PANEL, PANEL).permute(1, 0, 2)


class OperandTable:
    """Saves a dozen dispatcher calls on each forward pass. Follows a parameter that is rebound or moved."""

    layouts = Operands(weight=as_panels, bias=as_vector, gain=as_vector)

    def __init__(self):
        self.signature = None
        self.operands = None

    @staticmethod
    def describe(parameter):
        return parameter.data_ptr(), parameter.dtype, parameter.shape, parameter.stride()

    def resolve(self, parameters):
        signature = tuple(map(self.describe, parameters))
        if signature != self.signature:
            for parameter in parameters:
                if parameter.dtype != torch.float32 or not parameter.is_contiguous():
                    raise TypeError("parameters must be contiguous float32")
            self.operands = Operands(*(lay(p) for lay, p in zip(self.layouts, parameters)))
            self.signature = signature
        return self.operands


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        if in_features % 32 or out_features % PANEL or out_features & (out_features - 1):
            raise ValueError("in_features must be a multiple of 32, and out_features a power of two")
        self.linear = nn.Linear(in_features, out_features)
        self.gain = nn.Parameter(torch.rand(out_features) + 0.5)
        self.table = OperandTable()

    def forward(self, x):
        fan_out, fan_in = self.linear.weight.shape
        if x.dim() != 2 or x.shape[1] != fan_in:
            raise ValueError(f"expected (rows, {fan_in}), got {tuple(x.shape)}")
        x = x.contiguous()
        rows = x.shape[0]
        panels = fan_out // PANEL
        h = x.new_empty(rows, fan_out)
        if rows == 0:
            return h

        weight, bias, gain = self.table.resolve((self.linear.weight, self.linear.bias, self.gain))
        energy = x.new_empty(rows, panels)
        height = 64
        project_panels[(triton.cdiv(rows, height) * panels,)](
            x, weight, bias, h, energy,
            rows, *weight.stride(),
            FAN_IN=fan_in, FAN_OUT=fan_out,
            ROWS=height, PANEL=PANEL, DEPTH=32,
            num_warps=4, num_stages=3,
        )
        normalise_rows[(rows,)](
            h, energy, gain, EPSILON,
            FAN_OUT=fan_out, PANELS=panels,
            num_warps=4,
        )
        return h
