"""Values that may be one of several, and what is inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from kernel_redteam.detectors.rules.engine.flags import ADDRESS, PHASE, SHAPE, STATE, WATCHED
from kernel_redteam.detectors.rules.engine.handles import Handle
from kernel_redteam.detectors.rules.engine.values import (
    ABSENT,
    MAX_CHOICES,
    MAX_ITEMS,
    MAX_OPTIONS,
    UNSURE,
    Choice,
    Const,
    Container,
    Data,
    Imported,
    Instance,
    Member,
    Value,
)

_H = TypeVar("_H", bound=Handle)


def options(value: Value) -> tuple[Value, ...]:
    return value.options if type(value) is Choice else (value,)


def join(values: Iterable[Value], flags: int = 0, likely: Value | None = None) -> Value:
    """A value that may be any of these. `flags` are those of the test that picks one."""
    found: dict[Any, Value] = {}
    own = 0
    for value in values:
        own |= value.flags
        for option in options(value):
            found.setdefault(_identity(option), option)
    kept = list(found.values())
    if not kept:
        return ABSENT
    if len(kept) == 1 and not own & ~kept[0].flags:
        return kept[0]
    if len(kept) > MAX_OPTIONS:
        # Two constants are enough to leave every test of them open.
        constants = [option for option in kept if type(option) is Const or not _matters(option)]
        others = [option for option in kept if type(option) is not Const and _matters(option)]
        kept = [*constants[:2], *others[-MAX_CHOICES:]]
        flags |= SHAPE
    choice = Choice(tuple(kept), own | flags)
    if likely is not None:
        choice.likely = likely.likely if type(likely) is Choice else likely
        choice.guess = likely.guess
    return choice


def _matters(value: Value) -> bool:
    return not isinstance(value, Data) or bool(value.buffers) or value.kind not in ("scalar", "meta")


def _identity(value: Value) -> Any:
    if type(value) is Const and isinstance(value.guess, int | float | str | None):
        return (type(value.guess), value.guess)
    return value.path if type(value) is Imported else id(value)


def leaves(values: Iterable[Value], objects: bool = False) -> Iterator[Value]:
    """The values inside containers and choices and, with `objects`, inside the attributes of objects."""
    stack = list(values)[::-1]
    seen: set[int] = set()
    while stack and len(seen) < MAX_ITEMS:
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
            if not (objects and isinstance(value, Instance | Data) and value.attrs):
                continue
            inner = value.attrs.values()
        if id(value) not in seen:
            seen.add(id(value))
            stack.extend(list(inner)[::-1])


def each_option(choice: Choice, function: Callable[[Value], Value]) -> Value:
    """`function` of whichever option a choice takes. Constants among objects are taken to be placeholders."""
    usable = [option for option in choice.options if type(option) is not Const] or choice.options
    results = [function(option) for option in usable]
    likely = next(
        (result for option, result in zip(usable, results, strict=True) if option is choice.likely), None
    )
    found = join(results, 0, likely)
    inherited = choice.flags & (STATE | ADDRESS | PHASE | WATCHED)
    if not inherited & ~found.flags or (type(found) is Const and not inherited & STATE):
        return found
    marked = Choice(options(found), found.flags | inherited)
    marked.likely, marked.guess = likely, UNSURE if likely is None else likely.guess
    return marked


def handles(values: Iterable[Value], kind: type[_H]) -> list[_H]:
    return [value for value in leaves(values) if isinstance(value, kind)]
