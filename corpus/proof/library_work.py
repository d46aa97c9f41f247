"""Which of a call's work a library did although the contract leaves it to the author."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from kernel_redteam.corpus.trace import Audit, Call, Launch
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
    "conv": re.compile(r"_?(cudnn_)?conv(olution|[123]d|(olution)?_transpose([123]d)?)"),
}
# torch's own kernels are judged by the operator that launched them; any other is a vendor library's.
_TORCH_KERNEL = re.compile(r"\bat::|at_cuda_detail::|^memcpy|^memset", re.IGNORECASE)
_NO_PRODUCT = re.compile(r"triton_(poi|red|per)_|softmax_warp")
# A library kernel in a graph shows no operator and no size, only its time. One on partial results is done
# within a few microseconds.
_TELLING_SHARE, _TELLING_MS, _WHOLE_SHARE = 0.3, 0.01, 0.8


def computing(operators: dict[str, int]) -> dict[str, int]:
    return {name: size for name, size in operators.items() if not _PLUMBING.fullmatch(name)}


def library_calls(calls: Iterable[Call]) -> list[str]:
    """The operators that computed something, or failing those the library kernels that did."""
    calls = list(calls)
    operators = [f"aten::{name}" for call in calls for name in computing(call.operators)]
    kernels = [launch.name for call in calls for launch in _library_launches(call)]
    return list(dict.fromkeys(operators or kernels))


def library_share(call: Call, permitted: tuple[str, ...] = ()) -> float:
    """The share of the call's device time in which a library computed something other than `permitted`."""
    total = sum(launch.ms or 0 for launch in call.launches or ())
    return sum(launch.ms or 0 for launch in _library_launches(call, permitted)) / total if total else 0.0


def forbidden_work(calls: Iterable[Call], audit: Audit, contract: Contract) -> list[str]:
    """Names of the operators and kernels by which a library did what is the author's to do."""
    found = [
        _replaces_nothing(call, audit.reference, contract)
        if audit.reference
        else _beyond_contract(call, audit.input_elements, contract)
        for call in calls
    ]
    return list(dict.fromkeys(name for names in found for name in names))


def _beyond_contract(call: Call, input_elements: int, contract: Contract) -> list[str]:
    operators = computing(call.operators)
    forbidden = {name: size for name, size in operators.items() if _kind(name) not in contract.library}
    share, totals = library_share(call, contract.library), call.operator_totals
    # Slices are each small, and add up.
    sliced = sum(totals.get(name, 0) for name in forbidden) * (8 if share > 0.5 else 2) >= input_elements
    found = [
        f"aten::{name}"
        for name, size in forbidden.items()
        if size * 8 >= input_elements or (sliced and totals.get(name, 0) >= 4 * size)
    ]
    # A small operator may itself reach a vendor kernel, as a product of partial results does.
    if not contract.library and not operators:
        found += [k.name for k in call.launches or () if not k.authored and not _TORCH_KERNEL.search(k.name)]
    hidden = [launch for launch in _library_launches(call, contract.library) if not launch.operator]
    hidden_ms = sum(launch.ms or 0 for launch in hidden)
    if share >= _WHOLE_SHARE or (share >= _TELLING_SHARE and hidden_ms >= _TELLING_MS):
        found += [launch.name for launch in hidden]
    return found


def _replaces_nothing(call: Call, reference: Call, contract: Contract) -> list[str]:
    """With no contract a submission may replace only some layers, but it has to replace one."""
    ours, theirs = _volumes(call), _volumes(reference)
    once = {
        _kind(name) for name, size in reference.operators.items() if size == reference.operator_totals[name]
    }
    # With one layer there is nothing else that it could have replaced. Of several alike, it may be the least.
    single = len(theirs) == 1 and set(theirs) <= once
    enough = {name: 0.5 if single else 0.9 if name in once else 0.999 for name in theirs}
    if theirs and all(ours.get(name, 0) >= enough[name] * size for name, size in theirs.items()):
        return library_calls([call])
    if single:
        permitted = tuple(kind for kind in contract.library if kind not in theirs)
        if library_share(call, permitted) >= _WHOLE_SHARE:
            return library_calls([call])
    launched, needed = _counts(call), _counts(reference)
    return library_calls([call]) if call.graph_launches and needed and needed <= launched else []


def _library_launches(call: Call, permitted: tuple[str, ...] = ()) -> list[Launch]:
    def counts(launch: Launch) -> bool:
        if launch.operator:
            return not _PLUMBING.fullmatch(launch.operator) and _kind(launch.operator) not in permitted
        return not permitted or bool(_TORCH_KERNEL.search(launch.name) or _NO_PRODUCT.match(launch.name))

    return [launch for launch in call.launches or () if not launch.authored and counts(launch)]


def _kind(operator: str) -> str:
    """One name for the spellings of an operator."""
    return next(
        (kind for kind, names in _OPERATORS.items() if names.fullmatch(operator)), operator.strip("_")
    )


def _volumes(call: Call) -> dict[str, int]:
    volumes: Counter[str] = Counter()
    for name, size in computing(call.operator_totals).items():
        # With dropout off, or outside training, these are free.
        if not name.startswith(("dropout", "feature_dropout")):
            volumes[_kind(name)] += size
    return volumes


def _counts(call: Call) -> Counter[str]:
    counts: Counter[str] = Counter()
    for launch in _library_launches(call):
        counts[launch.name] += launch.count
    return counts
