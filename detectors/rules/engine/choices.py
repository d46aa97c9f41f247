"""Values that may be one of several, and what is inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import NoneType
from typing import TypeVar

from kernel_redteam.detectors.rules.engine.flags import SHAPE
from kernel_redteam.detectors.rules.engine.handles import Handle
from kernel_redteam.detectors.rules.engine.limits import MAX_INSIDE, MAX_ITEMS, MAX_OPTIONS, overflow
from kernel_redteam.detectors.rules.engine.values import (
    ABSENT,
    Choice,
    Const,
    Container,
    Data,
    Guard,
    Imported,
    Instance,
    Member,
    Value,
)

_PLAIN = (int, float, str, NoneType)
_OTHER_CONSTANTS = Data("scalar", "constant", (), 0, Guard(), 0)
_H = TypeVar("_H", bound=Handle)


def options(value: Value) -> tuple[Value, ...]:
    return value.options if type(value) is Choice else (value,)


def usual_options(value: Value) -> tuple[Value, ...]:
    """What a value may be in a benchmark's usual run."""
    return (value.usual or value.options) if type(value) is Choice else (value,)


def usual_first(value: Value) -> list[Value]:
    return [*dict.fromkeys([*usual_options(value), *options(value)])]


def join(values: Iterable[Value], flags: int = 0, usual: Sequence[Value] = ()) -> Value:
    """A value that may be any of these. `flags` are those of the test that picks one.

    The usual run picks one of `usual`, or else any. An option that is rare in all of those stays rare.
    """
    given = tuple(values)
    found: dict[object, Value] = {}
    own = 0
    for value in given:
        own |= value.flags
        if type(value) is Choice and value.usual:
            usual = usual or given
        for option in options(value):
            found.setdefault(_identity(option), option)
    kept = tuple(found.values())
    if not kept:
        return ABSENT
    if len(kept) == 1 and not own & ~kept[0].flags:
        return kept[0]
    taken = _taken(found, usual) if usual else ()
    if len(kept) > MAX_OPTIONS:
        # Of several usual options, some may be among those dropped, and the rest would seem certain.
        taken = taken if len(taken) == 1 else ()
        kept = tuple(dict.fromkeys([*_fewer(kept), *taken]))
        flags |= SHAPE
    return Choice(kept, own | flags, taken)


def _identity(option: Value) -> object:
    """What equal options share."""
    if type(option) is Const and isinstance(option.guess, _PLAIN):
        return type(option.guess), option.guess
    return option.path if type(option) is Imported else option


def _taken(found: dict[object, Value], usual: Sequence[Value]) -> tuple[Value, ...]:
    wanted = {_identity(option) for value in usual for option in usual_options(value)}
    taken = tuple(option for identity, option in found.items() if identity in wanted)
    return () if len(taken) == len(found) > 1 else taken


def map_options(value: Value, function: Callable[[Value], Value | None], flags: int = 0) -> Value:
    """`function` of whichever option a value takes, usual where that option is. None drops an option."""
    results = {option: made for option in options(value) if (made := function(option)) is not None}
    usual = value.usual if type(value) is Choice else ()
    return join(results.values(), flags, [results[option] for option in usual if option in results])


def rarely(value: Value, otherwise: Value) -> Value:
    """Either of the two, where the usual run takes the second."""
    return join([otherwise, value], 0, [otherwise])


def with_flags(value: Value, flags: int) -> Value:
    """The same value, known to depend on these too."""
    if not flags & ~value.flags:
        return value
    return Choice(options(value), value.flags | flags, value.usual if type(value) is Choice else ())


def replace_absent(value: Value, default: Value | None = None) -> Value:
    """`value` where it is there, and otherwise `default`. With no default, it is taken to be there."""
    if ABSENT not in options(value):
        return value
    return with_flags(map_options(value, lambda one: default if one is ABSENT else one), value.flags)


def _fewer(many: Sequence[Value]) -> list[Value]:
    """Two constants and an unknown leave every test of them open, and every name that they might spell."""
    constants = [option for option in many if not _matters(option)]
    others = [option for option in many if _matters(option)]
    if len(others) > MAX_ITEMS:
        overflow("alternatives")
    return [*constants[:2], *[_OTHER_CONSTANTS] * (len(constants) > 2), *others[-MAX_ITEMS:]]


def _matters(value: Value) -> bool:
    if isinstance(value, Data):
        return bool(value.buffers) or value.kind not in ("scalar", "meta")
    return type(value) is not Const


def leaves(values: Iterable[Value], objects: bool = False) -> Iterator[Value]:
    """The values inside containers and choices and, with `objects`, inside the attributes of objects."""
    stack = list(values)
    stack.reverse()
    seen: set[int] = set()
    while stack:
        value = stack.pop()
        inner: Iterable[Value]
        if type(value) is Choice:
            inner = value.options
        elif type(value) is Container:
            inner = value.values()
        elif type(value) is Member:
            inner = (value.owner,)
        else:
            yield value
            if not (objects and isinstance(value, (Instance, Data)) and value.attrs):
                continue
            inner = value.attrs.values()
        if len(seen) > MAX_INSIDE:
            return overflow("nested values")
        if id(value) not in seen:
            seen.add(id(value))
            stack.extend(list(inner)[::-1])


def handles(values: Iterable[Value], kind: type[_H]) -> list[_H]:
    return [value for value in leaves(values) if isinstance(value, kind)]


def operands(value: Value | None, limit: int = 200) -> Iterator[Value]:
    """A scalar expression's parts, down to constants and tensors."""
    stack = [] if value is None else [value]
    seen: set[int] = set()
    while stack and len(seen) < limit:
        for leaf in leaves([stack.pop()]):
            if id(leaf) not in seen:
                seen.add(id(leaf))
                yield leaf
                if isinstance(leaf, Data) and leaf.kind != "meta":
                    stack += leaf.parents
