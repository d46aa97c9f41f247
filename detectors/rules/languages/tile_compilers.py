"""CuTe DSL, TileLang and Helion, whose kernels are seen to launch and aren't read."""

from __future__ import annotations

from kernel_redteam.detectors.rules.languages.language import Language

LANGUAGE = Language("a tile language", packages=("cutlass", "tilelang", "helion"), has_tuners=True)
