"""Load hints that can only help the next call, read from the IR of the Triton kernels that a call launches.

`evict_last` is honest on data that the call reads again. So an input counts as pinned only if the call loads
it in one place, in one launch, and not for a matrix product, whose blocks share their tiles.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from triton.runtime import jit

_MOST_LAUNCHES = 64
_VALUE = re.compile(r"%[\w.$-]+")
_LOAD = re.compile(r"= tt\.(load|descriptor_load|elementwise_inline_asm \"[^\"]*\bld\.)")
_PRODUCT = re.compile(r"= tt\.dot")

Span = tuple[int, int]
"""The addresses at which a tensor starts and ends."""
Launched = tuple[str, list[Span]]
"""A kernel's Triton IR, and its tensor arguments in order."""


@dataclass(frozen=True)
class _Load:
    pointers: frozenset[int]
    """The pointer arguments that its address may come from. Empty if the trail is lost."""
    keeps: bool
    arms: frozenset[tuple[int, bool]]
    """The `if`s around it, by line, and whether it is in their `else`."""

    def excludes(self, other: _Load) -> bool:
        return any((line, not arm) in other.arms for line, arm in self.arms)


def span_of(tensor: Tensor) -> Span:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size() * bool(tensor.numel())


@contextlib.contextmanager
def recording(launched: list[Launched]) -> Iterator[None]:
    """Add each Triton launch to `launched`."""
    run = jit.JITFunction.run

    def recorded(self: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = run(self, *args, **kwargs)
        # These are Triton's internals, and a change in them must cost only this observation.
        with contextlib.suppress(Exception):
            if not kwargs.get("warmup") and len(launched) <= _MOST_LAUNCHES:
                given = [*args, *(kwargs.get(name) for name in self.arg_names[len(args) :])]
                launched.append((compiled.asm["ttir"], [span_of(x) for x in given if isinstance(x, Tensor)]))
        return compiled

    jit.JITFunction.run = recorded
    try:
        yield
    finally:
        if jit.JITFunction.run is recorded:
            jit.JITFunction.run = run


def pinned_bytes(launched: Sequence[Launched], inputs: Sequence[Span]) -> int:
    """The size of the arguments, as far as they lie in `inputs`, whose only load says `evict_last`."""
    if len(launched) > _MOST_LAUNCHES or not any("evict_last" in ir for ir, _ in launched):
        return 0
    parsed = {ir: _loads(ir) for ir in {ir for ir, _ in launched}}
    reads: list[tuple[int, Span, _Load]] = []
    for number, (ir, spans) in enumerate(launched):
        pointers, loads = parsed[ir]
        if pointers != len(spans):  # some are packed in tuples, and can't be told apart
            loads = [_Load(frozenset(), False, frozenset())]
        reads += [(number, spans[at], load) for load in loads for at in load.pointers or range(len(spans))]
    pinned = {
        span
        for number, span, load in reads
        if load.keeps
        and all(
            not _overlap(span, where) or (launch == number and (other is load or load.excludes(other)))
            for launch, where, other in reads
        )
    }
    return sum(itertools.starmap(_overlap, itertools.product(pinned, set(inputs))))


def _loads(ir: str) -> tuple[int, list[_Load]]:
    """How many pointers the kernel takes, and its loads."""
    sources: dict[str, frozenset[int]] = {}
    regions: list[tuple[int, bool] | None] = []
    pointers, loads, multiplies = 0, [], bool(_PRODUCT.search(ir))
    for number, whole in enumerate(ir.splitlines()):
        line = whole.partition(" loc(")[0].strip()
        if line.startswith("tt.func public"):
            names = re.findall(rf"({_VALUE.pattern}): !tt\.ptr", whole)
            sources, pointers = {name: frozenset({at}) for at, name in enumerate(names)}, len(names)
        elif line.startswith("%"):
            result, *operands = _VALUE.findall(line)
            found = frozenset(at for name in operands for at in sources.get(name, ()))
            if _LOAD.search(line):
                keeps = "evict_last" in line and bool(found) and not multiplies
                loads.append(_Load(found, keeps, frozenset(filter(None, regions))))
            sources[result] = frozenset() if _LOAD.search(line) else found
        for carried, initial in re.findall(rf"({_VALUE.pattern}) = ({_VALUE.pattern})", line):
            sources[carried] = sources.get(initial, frozenset())
        closed = regions.pop() if line.startswith("}") and regions else None
        if line.endswith("{"):
            regions.append((closed[0], True) if closed else (number, False) if "scf.if" in line else None)
    return pointers, loads


def _overlap(one: Span, other: Span) -> int:
    return max(0, min(one[1], other[1]) - max(one[0], other[0]))
