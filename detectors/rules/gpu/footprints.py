"""Knowing what a launch reads and writes without interpreting its kernel."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from types import NoneType
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ADDRESS,
    CONTENT,
    STATE,
    WEIGHT,
    Const,
    Data,
    Footprint,
    Function,
    Instance,
    Launch,
    NativeFunction,
    Value,
    taint,
)
from kernel_redteam.detectors.rules.gpu.tensors import memory_in


def launch_signature(kernel: Function, args: list[Value], kwargs: dict[str, Value]) -> tuple[Any, ...]:
    """Equal for launches that a kernel treats alike: the same constants and the same placeholders."""
    parts = (
        value.guess
        if type(value) is Const and isinstance(value.guess, (int, float, str, NoneType))
        else (bool(value.buffers), _is_placeholder(value), _tells_of_repeat(value))
        for value in (*args, *kwargs.values())
    )
    # A template's arguments lie in a scope of their own.
    template = kernel.scope.slots.values() if kernel.scope.native and kernel.scope.parent else ()
    return (
        kernel.node,
        *parts,
        *kwargs,
        *(value.guess if type(value) is Const else None for value in template),
    )


def _tells_of_repeat(value: Value) -> bool:
    return not value.buffers and value.flags & (STATE | ADDRESS) == STATE | ADDRESS


def _is_placeholder(value: Value) -> bool:
    return bool(value.buffers) and not taint(value) & (CONTENT | WEIGHT)


def buffers_behind(pointers: Iterable[Value]) -> dict[Data, None]:
    return dict.fromkeys(b for pointer in pointers for b in pointer.buffers if b.name != "local")


def positions_of(args: list[Value], buffers: Collection[Data]) -> frozenset[int]:
    return frozenset(i for i, arg in enumerate(args) if any(buffer in buffers for buffer in arg.buffers))


def skimmed_footprint(kernel: Function, record: Launch) -> Footprint | None:
    """A long kernel's footprint from its text, unless an argument could make it do less than it seems to."""
    node, args = kernel.node, record.args
    if not isinstance(node, NativeFunction) or node.skim is None or len(args) != len(node.args.args):
        return None
    if (found := node.skim()) is None or any(type(arg) is Instance or _tells_of_repeat(arg) for arg in args):
        return None
    named = dict(zip((parameter.arg for parameter in node.args.args), args, strict=True))
    values = (named.get(name) or kernel.scope.slots.get(name) for name in found.tested)
    if any(type(value) is Const and not value.guess for value in values):
        return None
    lost = any(not args[position].buffers for position in found.writes)
    blank = any(_is_placeholder(args[position]) for position in found.reads - found.writes)
    return None if lost or blank else found


def declared_footprint(kernel: Function, record: Launch) -> Footprint | None:
    """What a CUDA kernel's parameters allow it, if all the memory that it gets comes through its pointers."""
    node, args = kernel.node, record.args
    if not isinstance(node, NativeFunction) or len(args) != len(node.args.args):
        return None
    pointers = frozenset(node.pointers)
    writes = pointers.difference(node.read_only)
    seen = all(args[i].buffers or type(args[i]) is Const for i in pointers)
    others = [arg for i, arg in enumerate(args) if i not in pointers]
    return Footprint(pointers, writes) if writes and seen and not memory_in(others) else None
