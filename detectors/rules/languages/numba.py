"""Numba's CUDA kernels, which index their arguments as arrays."""

from __future__ import annotations

from kernel_redteam.detectors.rules.languages.language import Language

LANGUAGE = Language("Numba", packages=("numba",), owns=lambda path: "cuda" in path, readable=True)
