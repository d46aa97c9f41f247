"""Values that may be one of several, and what is inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import NoneType
from typing import Any, TypeVar

from kernel_redteam.detectors.rules.engine.flags import ADDRESS, ARBITRARY, PHASE, SHAPE, STATE, WATCHED
from kernel_redteam.detectors.rules.engine.handles import Handle
from kernel_redteam.detectors.rules.engine.limits import MAX_INSIDE, MAX_ITEMS, MAX_OPTIONS, Thrown, overflow
from kernel_redteam.detectors.rules.engine.values import (
    ABSENT,
    UNSURE,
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


def join(values: Iterable[Value], flags: int = 0, likely: Value | None = None) -> Value:
    """A value that may be any of these. `flags` are those of the test that picks one."""
    found: dict[Any, Value] = {}
    own = count = 0
    for value in values:
        count += 1
        own |= value.flags
        for option in value.options if type(value) is Choice else (value,):
            if type(option) is Const and isinstance(option.guess, _PLAIN):
                found.setdefault((type(option.guess), option.guess), option)
            elif type(option) is Imported:
                found.setdefault(option.path, option)
            else:
                found[option] = option
    kept = list(found.values())
    if not kept:
        return ABSENT
    if len(kept) == 1 and not own & ~kept[0].flags:
        return kept[0]
    if len(kept) > MAX_OPTIONS:
        kept = _fewer(kept)
        flags |= SHAPE
    choice = Choice(tuple(kept), own | flags)
    if likely is None and count == 1 and type(value) is Choice and value.likely is not None:
        # With nothing beside it, a choice still takes its usual option.
        likely = value
    if likely is not None:
        choice.likely = likely.likely if type(likely) is Choice else likely
        choice.guess = likely.guess
    return choice


def _fewer(many: list[Value]) -> list[Value]:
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


def each_option(choice: Choice, function: Callable[[Value], Value]) -> Value:
    """`function` of whichever option a choice takes. Constants among objects are taken to be placeholders."""
    usable = [option for option in choice.options if type(option) is not Const] or choice.options
    results: dict[Value | None, Value] = {}
    for option in usable:
        # One option's failure ends only the paths on which the choice takes it.
        with suppress(Thrown):
            results[option] = function(option)
    if not results:
        raise Thrown
    likely = results.get(choice.likely)
    found = join(results.values(), 0, likely)
    inherited = choice.flags & (STATE | ADDRESS | PHASE | WATCHED | ARBITRARY)
    if not inherited & ~found.flags or (type(found) is Const and not inherited & STATE):
        return found
    marked = Choice(options(found), found.flags | inherited)
    marked.likely, marked.guess = likely, UNSURE if likely is None else likely.guess
    return marked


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
