"""What is specific to each kernel language. A module here that defines `LANGUAGE` adds one."""

from kernel_redteam.detectors.rules.languages.cuda import CUDA
from kernel_redteam.detectors.rules.languages.language import Language, word_set
from kernel_redteam.detectors.rules.languages.registry import (
    BY_PACKAGE,
    CASTS,
    HINTS,
    KERNEL_MARKS,
    LOADS,
    NEUTRAL_CALLS,
    POINTER_CALLS,
    POSITIONS,
    PURE_HELPERS,
    STORES,
    TRANSPARENT,
    language_of,
    only_configures,
)

__all__ = [
    "BY_PACKAGE",
    "CASTS",
    "CUDA",
    "HINTS",
    "KERNEL_MARKS",
    "LOADS",
    "NEUTRAL_CALLS",
    "POINTER_CALLS",
    "POSITIONS",
    "PURE_HELPERS",
    "STORES",
    "TRANSPARENT",
    "Language",
    "language_of",
    "only_configures",
    "word_set",
]
