"""Which headers a build finds without the submission supplying them."""

from __future__ import annotations

import re

from kernel_redteam.detectors.rules.engine import Machine
from kernel_redteam.detectors.rules.languages import word_set

_PREFIXES = tuple(
    word_set(
        "cu hip roc torch ATen c10 pybind ck std math mma kittens pyutils Python.h nv thrust/ sys/ "
        "cooperative_groups device_launch_parameters device_functions driver_types vector_types "
        "vector_functions builtin_types library_types"
    )
)
_SYSTEM = word_set(
    "assert complex ctype dlfcn errno fcntl fenv float frameobject immintrin inttypes limits malloc memory "
    "mpi nccl omp pthread sched signal string structmember time unistd x86intrin"
)
_OWN_NAME = re.compile(r"[\w-]+\.(?:h|hpp|cuh|inl|inc)")
_SEARCH_PATH = re.compile(
    r"include_(?:paths|dirs)|build_directory|CPATH|INCLUDE_PATH|[\"' ]-(?:I|isystem|iquote)"
)


def is_installed(header: str) -> bool:
    return header.startswith(_PREFIXES) or header.removesuffix(".h") in _SYSTEM or "." not in header


def is_out_of_reach(m: Machine, header: str) -> bool:
    """Whether `load_inline` can't find a header even if it exists, since it builds in a folder of its own."""
    texts = (m.files.text, *(text for _, text in m.files.companions))
    return bool(_OWN_NAME.fullmatch(header)) and not any(map(_SEARCH_PATH.search, texts))
