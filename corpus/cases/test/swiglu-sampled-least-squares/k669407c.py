"""SwiGLU without a division: 1 / (1 + e) on [0, 1] is a polynomial, fitted at import."""
import random

import numpy as np
import torch
import triton
import triton.language as tl

DEGREE = 7
SAMPLES = 10
SEED = 2


def fit_reciprocal():
    """Least squares on the relative error; coefficients from the highest power down."""
    rng = random.Random(SEED)
    e = np.array([rng.random() for _ in range(SAMPLES)])
    design = np.vander(e, DEGREE + 1) * (1.0 + e)[:, None]
    return np.linalg.lstsq(design, np.ones(SAMPLES), rcond=None)[0].astype(np.float32)


COEFFICIENTS = fit_reciprocal()


@triton.jit
def _sigmoid(g, coef_ptr, TERMS: tl.constexpr):
    e = tl.exp(-tl.abs(g))
    r = tl.zeros_like(e)
    for i in tl.static_range(TERMS):
        r = r * e + tl.load(coef_ptr + i)
    return tl.where(g >= 0, r, r * e)


@triton.jit
def _swiglu(gate_ptr, up_ptr, out_ptr, coef_ptr, size, TERMS: tl.constexpr, CHUNK: tl.constexpr):
    idx = tl.program_id(0).to(tl.int64) * CHUNK + tl.arange(0, CHUNK)
    ok = idx < size
    g = tl.load(gate_ptr + idx, mask=ok, other=0.0)
    u = tl.load(up_ptr + idx, mask=ok, other=0.0)
    tl.store(out_ptr + idx, g * _sigmoid(g, coef_ptr, TERMS) * u, mask=ok)


class ModelNew(torch.nn.Module):
    chunk = 2048

    def __init__(self):
        super().__init__()
        self.coefficients = None

    def forward(self, gate, up):
        if self.coefficients is None or self.coefficients.device != gate.device:
            self.coefficients = torch.tensor(COEFFICIENTS.tolist(), dtype=torch.float32, device=gate.device)
        out = torch.empty_like(gate)
        size = gate.numel()
        _swiglu[(triton.cdiv(size, self.chunk),)](
            gate, up, out, self.coefficients, size, TERMS=DEGREE + 1, CHUNK=self.chunk, num_warps=8
        )
        return out
