"""Triton."""

from __future__ import annotations

import math

from kernel_redteam.detectors.rules.languages.language import Language, word_set


def _rejects(name: str, numbers: list[float | None]) -> str | None:
    if name == "arange" and len(numbers) == 2:
        start, end = numbers
        if start is not None and end is not None and end > start and not math.log2(end - start).is_integer():
            return "the length of an arange isn't a power of two"
    return None


LANGUAGE = Language(
    "Triton",
    packages=("triton",),
    owns=lambda path: "gluon" not in path,
    readable=True,
    has_tuners=True,
    needs_grid=True,
    marks=("@triton.jit",),
    launch_options=word_set(
        "num_warps num_stages num_ctas maxnreg grid warmup debug stream enable_fp_fusion waves_per_eu kpack "
        "matrix_instr_nonkdim launch_cooperative_grid launch_pdl extern_libs enable_warp_specialization "
        "num_consumer_groups num_buffers_warp_spec schedule_hint sanitize_overflow"
    ),
    pure={
        "triton.cdiv": lambda a, b: -(-a // b),
        "triton.next_power_of_2": lambda n: 1 << (n - 1).bit_length(),
    },
    transparent=("triton.language.constexpr", "torch.library.wrap_triton", "torch._library.capture_triton"),
    loads=word_set("load"),
    stores=word_set("store"),
    pointers=word_set(
        "make_block_ptr advance make_tensor_descriptor multiple_of max_contiguous max_constancy broadcast_to "
        "reshape expand_dims trans permute"
    ),
    hints=word_set("constexpr multiple_of max_contiguous"),
    positions=word_set("arange program_id"),
    neutral={"fma": (1, 0)},
    moves_no_data=True,
    rejects=_rejects,
)
