"""Inside a kernel: loads, stores and casts are recorded, and any other call is arithmetic."""

from __future__ import annotations

import math

from kernel_redteam.detectors._rules._analysis._choices import leaves
from kernel_redteam.detectors._rules._analysis._facts import Store
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._refs import dtype_of, words
from kernel_redteam.detectors._rules._analysis._values import (
    ADDRESS,
    CONTENT,
    NONE,
    WEIGHT,
    Const,
    Data,
    Value,
    number_of,
    taint,
)

_LOADS = words("load __ldg __ldca __ldcg __ldcs __ldlu __ldcv __builtin_nontemporal_load")
_STORES = words("store __stcs __stcg __stwb __stwt")
_POINTERS = words(
    "make_block_ptr advance make_tensor_descriptor multiple_of max_contiguous max_constancy broadcast_to "
    "reshape expand_dims trans permute __builtin_assume_aligned"
)
_NEUTRAL = {
    **dict.fromkeys(words("__hmul __hmul2 __fmul_rn __hdiv __fdividef"), 1),
    **dict.fromkeys(words("__hadd __hadd2 __fadd_rn __hsub __hsub2"), 0),
}
_CASTS = {
    "__float2half2_rn": "float16",
    **dict.fromkeys(("__float2half", "__float2half_rn", "__floats2half2_rn", "__float22half2_rn"), "float16"),
    **dict.fromkeys(("__float2bfloat16", "__float2bfloat16_rn", "__floats2bfloat162_rn"), "bfloat16"),
    **dict.fromkeys(("__half2float", "__bfloat162float", "__half22float2"), "float32"),
    "__float_to_tf32": "tf32",
}


def load(m: Machine, pointer: Value, *others: Value) -> Value:
    assert m.device is not None
    if not pointer.buffers:
        m.device.followed = False
    node = m.data("load", "load", (pointer, *others))
    node.flags &= ~ADDRESS
    node.dtype = next((buffer.dtype for buffer in pointer.buffers), None)
    m.device.loads.append(node)
    return node


def store(m: Machine, pointer: Value, value: Value, mask: Value | None = None, atomic: bool = False) -> None:
    assert m.device is not None
    if not pointer.buffers:
        # Memory that was reached in a way the analysis didn't see.
        m.device.followed = False
    for buffer in pointer.buffers:
        if buffer.name == "local":
            buffer.flags |= taint(value) & (CONTENT | WEIGHT)
            buffer.parents += (value,) if len(buffer.parents) < 64 else ()
    m.device.stores.append(Store(pointer, value, m.guard, m.line, mask, atomic))


def cast(m: Machine, value: Value, dtype: str | None) -> Value:
    if value.buffers or type(value) is Const:
        return value
    node = m.unknown(value, name="cast")
    node.dtype, node.guess = dtype, value.guess
    if m.device is not None:
        m.device.steps.append(node)
    return node


def method(m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if owner.buffers and name == "load":
        return load(m, owner, *args)
    if owner.buffers and name == "store" and args:
        store(m, m.view("Add", owner, *args[:-1], kind="pointer"), args[-1])
        return NONE
    if owner.buffers and name in ("size", "stride"):
        return m.meta(name, owner, 0)
    if m.scope.native and m.device is not None and any(taint(arg) & CONTENT for arg in args):
        m.device.followed = False
    return call(m, name, [owner, *args], kwargs)


def call(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    assert m.device is not None
    name = path.rpartition(".")[2]
    first = args[0] if args else kwargs.get("pointer") or kwargs.get("base") or NONE
    given = [*args, *kwargs.values()]
    if name in _LOADS:
        return load(m, first, *given[1:])
    if name in _STORES or name.startswith("atomic") or ".atomic." in path:
        value = args[1] if len(args) > 1 else kwargs.get("value") or kwargs.get("val") or NONE
        atomic = name not in _STORES
        value = (
            m.unknown(*given[1:], name=name) if atomic and len(args) > 2 and "cas" in name.lower() else value
        )
        store(m, first, value, kwargs.get("mask") or (args[2] if len(args) > 2 else None), atomic)
        return load(m, first) if atomic else NONE
    if name in ("to", "cast", "astype") or name in _CASTS:
        dtype = _CASTS.get(name) or next(filter(None, map(dtype_of, given[1:])), None)
        return cast(m, first if len(args) < 2 or name not in _CASTS else m.unknown(*args), dtype)
    if name in ("fma", "fmaf", "__fmaf_rn") and [number_of(arg) for arg in args[1:]] == [1, 0]:
        return first
    if name in _NEUTRAL and [number_of(arg) for arg in args[1:]] == [_NEUTRAL[name]]:
        return first
    if name in _POINTERS and first.buffers:
        return m.view("Add", first, *given[1:], kind="pointer")
    if name in ("constexpr", "multiple_of", "max_contiguous") and args:
        return first
    if name == "arange" and len(args) == 2 and path.startswith("triton."):
        start, end = number_of(args[0]), number_of(args[1])
        if start is not None and end is not None and end > start and not math.log2(end - start).is_integer():
            m.fail("the length of an arange isn't a power of two")
    if name == "static_assert" and first.guess is False:
        m.fail("a static assertion fails")
    pointers = [leaf for leaf in leaves(given) if leaf.buffers]
    if (
        pointers
        and not path.startswith(("triton.", "builtins.", "math."))
        and (m.scope.native or any(map(_is_address, pointers)))
    ):
        # Such as a matrix or asynchronous-copy intrinsic, which can move data either way.
        m.device.followed = False
    node = m.unknown(*given, name=name)
    node.detail = kwargs
    if name in ("zeros", "zeros_like", "full"):
        node.flags &= ~(CONTENT | WEIGHT) if name != "full" else ~0
        node.dtype = next(filter(None, map(dtype_of, given[1:])), None)
    m.device.steps.append(node)
    return node


def _is_address(value: Value) -> bool:
    return type(value) is not Data or value.kind != "input"
