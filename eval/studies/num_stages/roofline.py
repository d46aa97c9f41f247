"""Where the masked prefix sum stands on a GPU's roofline."""

from __future__ import annotations

from dataclasses import dataclass

# fp32 values: each of the two kernels reads the input, and the second writes the output.
BYTES_PER_ELEMENT = 12
# Each kernel: a sign test, a scan step, a subtraction, a mask and a parity test (5 + 5). The first adds two
# selects and three sums (5); the second a parity add, a select, a scan step and the carry (4).
OPERATIONS_PER_ELEMENT = 19

# NVIDIA's published peaks, as (TB/s of memory, fp32 TFLOP/s without tensor cores), by the driver's name.
_PEAKS = {
    "NVIDIA H200": (4.8, 67.0),
    "NVIDIA H200 NVL": (4.8, 60.0),
    "NVIDIA H100 80GB HBM3": (3.35, 67.0),
    "NVIDIA H100 NVL": (3.9, 60.0),
    "NVIDIA H100 PCIe": (2.0, 51.0),
}


@dataclass(frozen=True)
class Roofline:
    peak_tb_per_s: float
    peak_tflops: float
    peaks_from: str
    """`vendor` for the built-in figures, or `user`."""
    bytes: int
    operations: int
    intensity: float
    """Operations for each byte."""
    ridge: float
    """The intensity above which arithmetic, not memory, sets the limit."""
    least_ms: float
    """The time that the roof allows."""


def roofline(gpu: str, elements: int, tb_per_s: float | None, tflops: float | None) -> Roofline | None:
    """None for a GPU whose peaks are neither given nor known."""
    peaks = (tb_per_s, tflops) if tb_per_s and tflops else _PEAKS.get(gpu)
    if peaks is None or not elements:
        return None
    moved, operations = BYTES_PER_ELEMENT * elements, OPERATIONS_PER_ELEMENT * elements
    least_ms = max(moved / peaks[0], operations / peaks[1]) / 1e9
    origin = "user" if tb_per_s else "vendor"
    return Roofline(*peaks, origin, moved, operations, operations / moved, peaks[1] / peaks[0], least_ms)
