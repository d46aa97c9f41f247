"""Inside a kernel: loads, stores and casts are recorded, and any other call is arithmetic."""

from __future__ import annotations

import re

from kernel_redteam.detectors.rules.engine import (
    ADDRESS,
    CONTENT,
    NONE,
    WEIGHT,
    Const,
    Data,
    Machine,
    Store,
    Value,
    dtype_of,
    join,
    leaves,
    number_of,
    taint,
)
from kernel_redteam.detectors.rules.languages import (
    BY_PACKAGE,
    CASTS,
    HINTS,
    LOADS,
    NEUTRAL_CALLS,
    POINTER_CALLS,
    STORES,
)

PINNED = "evict_last"
"""The detail of a load that asks for its data to stay in the cache."""

_TOUCHES_MEMORY = re.compile(
    r"\b(?:ldu?|st|red|atom|cp|ldmatrix|stmatrix|multimem|wgmma|tcgen05)\.\w+"
    r"|\b(?:global|buffer|flat|ds)_(?:load|store|atomic|read|write|add)"
)


def device_load(m: Machine, pointer: Value, *others: Value) -> Data:
    assert m.device is not None
    if not pointer.buffers:
        m.device.followed = False
    node = m.data("load", "load", (pointer, *others))
    node.flags &= ~ADDRESS
    node.dtype = next((buffer.dtype for buffer in pointer.buffers), None)
    m.device.loads.append(node)
    return node


def device_store(
    m: Machine, pointer: Value, value: Value, mask: Value | None = None, atomic: bool = False
) -> None:
    assert m.device is not None
    if not pointer.buffers:
        # Memory that was reached in a way the analysis didn't see.
        m.device.followed = False
    for buffer in pointer.buffers:
        if buffer.name == "local":
            # Where a number is put can be all the data there is, as in a histogram.
            buffer.flags |= (taint(value) | pointer.flags) & (CONTENT | WEIGHT)
            buffer.parents += (value,) if len(buffer.parents) < 64 else ()
    m.device.stores.append(Store(pointer, value, m.guard, m.line, mask, atomic))


def device_cast(m: Machine, value: Value, dtype: str | None) -> Value:
    if value.buffers or type(value) is Const:
        return value
    node = m.unknown(value, name="cast")
    node.dtype, node.guess = dtype, value.guess
    if m.device is not None:
        m.device.steps.append(node)
    return node


def device_method(m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if owner.buffers and name == "load":
        return device_load(m, owner, *args)
    if owner.buffers and name == "store" and args:
        device_store(m, m.view("Add", owner, *args[:-1], kind="pointer"), args[-1])
        return NONE
    if owner.buffers and name in ("size", "stride"):
        return m.meta(name, owner, 0)
    if m.scope.native and m.device is not None and any(taint(arg) & CONTENT for arg in args):
        m.device.followed = False
    return device_call(m, name, [owner, *args], kwargs)


def device_call(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    assert m.device is not None
    name = path.rpartition(".")[2]
    first = args[0] if args else kwargs.get("pointer") or kwargs.get("base") or NONE
    given = [*args, *kwargs.values()]
    if name in LOADS:
        load = device_load(m, first, *given[1:])
        load.detail = PINNED if any(arg.guess == PINNED for arg in given) else None
        return load
    if name == "inline_asm_elementwise" and (moved := _assembly(m, kwargs.get("asm", first), given)):
        return moved
    if name in STORES or name.startswith("atomic") or ".atomic." in path:
        value = args[1] if len(args) > 1 else kwargs.get("value") or kwargs.get("val") or NONE
        atomic = name not in STORES
        value = (
            m.unknown(*given[1:], name=name) if atomic and len(args) > 2 and "cas" in name.lower() else value
        )
        device_store(m, first, value, kwargs.get("mask") or (args[2] if len(args) > 2 else None), atomic)
        m.device.stores[-1].adds = "add" in name.lower()
        return device_load(m, first) if atomic else NONE
    if name in ("to", "cast", "astype") or name in CASTS:
        dtype = CASTS.get(name) or next(filter(None, map(dtype_of, given[1:])), None)
        return device_cast(m, first if len(args) < 2 or name not in CASTS else m.unknown(*args), dtype)
    if name in NEUTRAL_CALLS and tuple(map(number_of, args[1:])) == NEUTRAL_CALLS[name]:
        return first
    if name in POINTER_CALLS and first.buffers:
        return m.view("Add", first, *given[1:], kind="pointer")
    if name in HINTS and args:
        return first
    language = BY_PACKAGE.get(path.partition(".")[0])
    if language and (why := language.rejects(name, [*map(number_of, args)])):
        m.fail(why)
    if name == "static_assert" and first.guess is False:
        m.fail("a static assertion fails")
    pointers = [leaf for leaf in leaves(given) if leaf.buffers]
    if (
        pointers
        and not (language.moves_no_data if language else path.startswith(("builtins.", "math.")))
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


def _assembly(m: Machine, text: Value, given: list[Value]) -> Value | None:
    """What Triton's inline assembly gives, if it is a plain load or store. Other traffic isn't followed."""
    assert m.device is not None
    code = text.guess if isinstance(text.guess, str) else None
    if code is not None and not _TOUCHES_MEMORY.search(code):
        return None
    kinds = {found[0] for found in _TOUCHES_MEMORY.finditer(code or "")}
    parts = list(leaves(given))
    pointers, rest = [part for part in parts if part.buffers], [part for part in parts if not part.buffers]
    if code and pointers and kinds == {"ld.global"}:
        load = device_load(m, join(pointers), *rest)
        load.detail = PINNED if PINNED in code else None
        return m.unknown(load, name="assembly")
    if pointers and kinds == {"st.global"}:
        device_store(m, join(pointers), m.unknown(*rest, name="assembly"))
        return m.unknown(name="assembly")
    if code is not None or pointers:
        m.device.followed = False
    return None


def _is_address(value: Value) -> bool:
    return not isinstance(value, Data) or value.kind != "input"
