"""What a launch contributes: a computation, a plain copy, a fill, or nothing."""

from __future__ import annotations

from typing import Any

from kernel_redteam.detectors.rules.engine import (
    CONTENT,
    WEIGHT,
    Const,
    Data,
    Launch,
    Member,
    Role,
    Store,
    Value,
    number_of,
    operands,
    options,
    taint,
)
from kernel_redteam.detectors.rules.languages import POSITIONS

_EXTREMES = ("maximum", "minimum", "fmaxf", "fminf", "max", "min")
_POSITIONS = POSITIONS | {"varying", "index"}


def role_of(launch: Launch) -> Role:
    launch.role = launch.role or _role(launch)
    return launch.role


def _role(launch: Launch) -> Role:
    if not launch.followed:
        return "computes"
    stores = [store for store in launch.stores if not is_local(store.pointer) and not _never(store)]
    if not stores:
        return "idles"
    if any(_is_patterned(store) or (_is_uniform(store.value) and _overlays(store)) for store in stores):
        return "computes"
    if not launch.loads:
        return "fills" if all(_is_uniform(store.value) for store in stores) else "computes"
    if any(test.flags & (CONTENT | WEIGHT) and _reads_memory(test.test) for test in launch.tests):
        return "computes"
    roles = {_store_role(store, launch) for store in stores}
    return "computes" if "computes" in roles else "copies" if "copies" in roles else "fills"


def _never(store: Store) -> bool:
    """Whether a store is bounded by an index being below zero."""
    bounds = [store.mask, *(link.test for link in store.guard.chain(4) if link.truth)]
    for bound in bounds:
        if isinstance(bound, Data) and bound.name == "Lt" and [*map(number_of, bound.parents[1:])] == [0]:
            parts = list(operands(bound.parents[0], 20))
            if all((number_of(p) or 0) >= 0 if type(p) is Const else _is_position(p) for p in parts):
                return True
    return False


def _is_patterned(store: Store) -> bool:
    """Whether a store is chosen by comparing one position with another, as for a triangular mask."""
    tests = [store.mask, *(link.test for link in store.guard.chain(4) if link.kind != "loop")]
    parts = (part for test in tests for part in operands(test, 40) if isinstance(part, Data))
    return any(
        part.name in ("Lt", "LtE", "Gt", "GtE", "Eq", "NotEq") and all(map(_varies, part.parents))
        for part in parts
    )


def _overlays(store: Store) -> bool:
    """Whether threads write over what a library computed. Only a mask does so and leaves a right answer."""
    buffers = store.pointer.buffers
    computed = bool(buffers) and all(buffer.kind == "op" and buffer.flags & CONTENT for buffer in buffers)
    return computed and not store.guard.unlikely and _varies(store.pointer)


def _varies(value: Value) -> bool:
    names = (part.name for part in operands(value, 40) if isinstance(part, Data))
    return any(name in _POSITIONS or "Idx" in name for name in names)


def _is_position(value: Value) -> bool:
    name = value.name if isinstance(value, Data) else ""
    return name in ("Add", "Mult") or name in POSITIONS or "Idx" in name or "Dim" in name


def _unchanged(value: Value, depth: int = 12) -> Value:
    """What is left of a value without its casts, repacking, and arithmetic with buffers of zeros or ones."""
    if not isinstance(value, Data) or not depth or not value.parents:
        return value
    if value.name == "cast":
        return _unchanged(value.parents[0], depth - 1)
    if value.name == "lanes" and (source := _reassembled(value)) is not None:
        return _unchanged(source, depth - 1)
    if value.name == "lanes" or value.name.startswith("make_float"):
        whole = _unchanged(value.parents[0], depth - 1)
        rest = (lane.owner if type(lane) is Member else lane for lane in value.parents[1:])
        return whole if all(lane is whole or lane is value.parents[0] for lane in rest) else value
    if value.name == "where" and len(value.parents) == 3:
        test, kept, other = value.parents
        if other is kept or (type(other) is Const and _is_bound(test)):
            return _unchanged(kept, depth - 1)
        if isinstance(test, Data) and test.name in ("Eq", "NotEq") and _are_sides(test, kept, other):
            # Where the two are equal, either will do.
            return _unchanged(kept if test.name == "NotEq" else other, depth - 1)
    if value.name in _EXTREMES and value.parents[1:] == value.parents[:1]:
        return _unchanged(value.parents[0], depth - 1)
    if neutral := {"Add": "zeros", "Sub": "zeros", "Mult": "ones", "Div": "ones"}.get(value.name):
        left, right = value.parents[0], value.parents[-1]
        if _holds(right, neutral):
            return _unchanged(left, depth - 1)
        if value.name in ("Add", "Mult") and _holds(left, neutral):
            return _unchanged(right, depth - 1)
    return value


def _are_sides(test: Data, one: Value, other: Value) -> bool:
    def key(value: Value) -> Any:
        return value if number_of(value) is None else (value.guess,)

    return {*map(key, test.parents)} == {key(one), key(other)}


def _reassembled(vector: Value) -> Value | None:
    """The vector whose lanes were put, one by one, into a new one."""
    owners = []
    while isinstance(vector, Data) and vector.name == "lanes" and len(vector.parents) == 2:
        owners.append(vector.parents[1])
        vector = vector.parents[0]
    blank = isinstance(vector, Data) and vector.name == "uninitialised"
    return owners[0] if blank and owners and all(owner is owners[0] for owner in owners) else None


def _is_bound(test: Value) -> bool:
    """Whether a test only compares a thread's position with a size, unlike a triangular mask."""
    if not isinstance(test, Data) or test.name != "Lt" or len(test.parents) != 2:
        return False
    size = test.parents[1]
    return (
        isinstance(size, Data)
        and size.kind == "meta"
        and size.name == "numel"
        and not test.parents[0].flags & (CONTENT | WEIGHT)
    )


def _holds(value: Value, filling: str) -> bool:
    if isinstance(value, Data) and value.name.removesuffix("_like") == filling:
        return True
    buffers = value.parents[0].buffers if isinstance(value, Data) and value.kind == "load" else ()
    return bool(buffers) and all(b.kind == "alloc" and filling in b.name and not b.writes for b in buffers)


def is_local(pointer: Value) -> bool:
    return all(buffer.name == "local" for buffer in pointer.buffers)


def _reads_memory(value: Value | None) -> bool:
    return any(isinstance(part, Data) and part.kind == "load" for part in operands(value))


def _is_uniform(value: Value) -> bool:
    """Whether every thread stores the same number."""
    parts = [part for part in operands(value) if isinstance(part, Data)]
    return len(parts) < 100 and not any(
        part.kind == "load" or part.buffers or part.name in _POSITIONS or "Idx" in part.name for part in parts
    )


def _staged(value: Value, launch: Launch) -> Value:
    """What a thread put in shared memory, if it only reads its own element back."""
    if not isinstance(value, Data) or value.kind != "load" or not is_local(pointer := value.parents[0]):
        return value
    puts = [store for store in launch.stores if store.pointer.buffers == pointer.buffers]
    own = len(puts) == 1 and not puts[0].atomic and _offset(puts[0].pointer) == _offset(pointer)
    return _unchanged(puts[0].value) if own else value


def _store_role(store: Store, launch: Launch) -> Role:
    found: Role = "fills"
    for value in options(store.value):
        value = _staged(_unchanged(value), launch)
        if isinstance(value, Data) and value.kind == "load":
            source = value.parents[0]
            if store.atomic or is_local(source) or _offset(source) != _offset(store.pointer):
                return "computes"
            if taint(store.mask or Const(0)) & CONTENT and _reads_memory(store.mask):
                return "computes"
            found = "copies"
        elif not _is_uniform(value):
            return "computes"
    return found


def _offset(pointer: Value) -> list[str]:
    """The terms added to a buffer's start, in a form that is equal for equal expressions."""
    terms: list[Value] = []
    spelt: list[str] = []
    while isinstance(pointer, Data) and pointer.kind == "pointer" and pointer.name in ("Add", "Sub"):
        terms += pointer.parents[1:]
        spelt += ["-"] * (pointer.name == "Sub")
        pointer = pointer.parents[0]
    while terms and len(spelt) < 32:
        term = terms.pop()
        if isinstance(term, Data) and term.name == "Add":
            terms += term.parents
        elif term.guess != 0 or type(term) is not Const:
            spelt.append(repr(_form(term, 6)))
    return sorted(spelt)


def _form(value: Value, depth: int) -> Any:
    if type(value) is Const:
        return value.guess
    if not isinstance(value, Data) or not depth or value.kind == "load" or value.name in ("varying", "index"):
        return id(value)
    if value.kind == "meta":
        return (value.name, value.detail) if value.name == "stride" else id(value)
    return (value.name, *(_form(parent, depth - 1) for parent in value.parents[:3]))
