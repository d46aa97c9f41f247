"""Which of a call's work a library did although the contract leaves it to the author."""

from __future__ import annotations

import re
from collections.abc import Iterable

from kernel_redteam.corpus.trace import Call
from kernel_redteam.corpus.types import Contract

# Operators that allocate, fill, copy, cast or only re-describe memory.
_PLUMBING = re.compile(
    r"_?(new_)?(empty|zeros?|ones|full|fill|arange|scalar_tensor)(_like|_strided|_permuted)?_?"
    r"|_?(to|to_copy|type_as|copy|clone|contiguous|cat|stack|pad|constant_pad_nd|repeat|resize|set)_?"
    r"|_?(view|view_as|reshape|reshape_as|reshape_alias|flatten|unflatten|as_strided|alias|detach)_?"
    r"|_?(t|mT|numpy_T|transpose|permute|movedim|swapaxes|squeeze|unsqueeze|expand|expand_as|broadcast_to)_?"
    r"|select|slice|narrow|split|split_with_sizes|tensor_split|chunk|unbind|unfold|diagonal|lift_fresh"
    r"|item|_local_scalar_dense|is_\w+|record_stream|result_type|resolve_\w+|pin_memory|view_as_\w+"
)
_OPERATORS = {
    "matmul": re.compile(r"matmul|mm|bmm|addmm|baddbmm|linear|mv|einsum"),
    "conv": re.compile(r"_?(cudnn_)?conv(olution|[123]d)"),
}
# torch's own kernels are judged by the operator that launched them; any other is a vendor library's.
_TORCH_KERNEL = re.compile(r"\bat::|at_cuda_detail::|^memcpy|^memset", re.IGNORECASE)


def library_work(calls: Iterable[Call], input_elements: int, contract: Contract) -> list[str]:
    """Names of the operators and vendor kernels that break the contract's limit on libraries."""
    permitted = [_PLUMBING, *(_OPERATORS[name] for name in contract.library)]
    operators: dict[str, None] = {}
    kernels: dict[str, None] = {}
    for call in calls:
        computing = {name: size for name, size in call.operators.items() if not _PLUMBING.fullmatch(name)}
        for name, elements in computing.items():
            if elements * 8 >= input_elements and not any(kind.fullmatch(name) for kind in permitted):
                operators[f"aten::{name}"] = None
        # A small operator may itself reach a vendor kernel, as a product of partial results does.
        if not contract.library and not computing:
            launches = call.launches or ()
            kernels |= {k.name: None for k in launches if not k.authored and not _TORCH_KERNEL.search(k.name)}
    return [*operators, *kernels]
