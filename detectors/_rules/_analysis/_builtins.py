"""Python's built-in functions, including the reflective ones that can hide a name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from kernel_redteam.detectors._rules._analysis import (
    _container_methods,
    _containers,
    _objects,
    _sources,
    _text,
)
from kernel_redteam.detectors._rules._analysis._choices import join, options
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._paths import usually
from kernel_redteam.detectors._rules._analysis._reflection import (
    execute,
    get_by_name,
    has_by_name,
    import_package,
    set_by_name,
)
from kernel_redteam.detectors._rules._analysis._values import (
    ADDRESS,
    CALLER,
    CONTENT,
    COUNTER,
    NONE,
    REST,
    SHAPE,
    STATE,
    UNSURE,
    WEIGHT,
    Bag,
    Const,
    Data,
    Instance,
    Member,
    Ref,
    Super,
    Value,
    taint,
    text_of,
)

Model = Callable[[Machine, list[Value], dict[str, Value]], Value]

_PURE: dict[str, Callable[..., Any]] = {
    **{f"builtins.{f.__name__}": f for f in (int, float, bool, str, abs, min, max)},
    **{f"math.{f.__name__}": f for f in (math.ceil, math.floor, math.sqrt, math.log2)},
    "triton.cdiv": lambda a, b: -(-a // b),
    "triton.next_power_of_2": lambda n: 1 << (n - 1).bit_length(),
    **{f"cpp.{space}{f.__name__}": f for space in ("", "std.") for f in (min, max, abs, math.sqrt)},
}


def pure(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A function with no effects. It is computed if its arguments are known."""
    name = path.rpartition(".")[2]
    folded = _text.fold(_PURE[path], args, exact=False) if path in _PURE and args and not kwargs else None
    if folded is not None and all(type(arg) is Const for arg in args):
        return folded
    if name == "int" and len(args) == 1 and type(args[0]) is Data and args[0].kind in ("pointer", "handle"):
        return args[0]
    node = m.unknown(*args, *kwargs.values(), name=name)
    node.guess = UNSURE if folded is None else folded.guess
    return node


def _collect(kind: str) -> Model:
    def collect(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        bag = Bag(kind)
        if kind == "dict":
            return _container_methods.method(m, bag, "update", args, kwargs) and bag
        items = _containers.known_items(args[0]) if args else []
        if items is not None:
            return Bag(kind, items)
        if type(args[0]) is Data and args[0].kind == "input":
            return args[0]
        bag.slots[REST] = _containers.element(m, args[0])
        return bag

    return collect


def _zip(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    columns = [_containers.known_items(arg) for arg in args]
    if all(column is not None for column in columns):
        return Bag("list", (Bag("tuple", row) for row in zip(*(c or [] for c in columns), strict=False)))
    return _containers.many(Bag("tuple", [_containers.element(m, arg) for arg in args]))


def _enumerate(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    items = _containers.known_items(args[0]) if len(args) == 1 and not kwargs else None
    if items is not None:
        return Bag("list", (Bag("tuple", [Const(index), item]) for index, item in enumerate(items)))
    return _containers.many(Bag("tuple", [m.unknown(), _containers.element(m, args[0] if args else NONE)]))


def _map(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) < 2:
        return m.unknown()
    items = _containers.unrolled(m, args[1], 64) if len(args) == 2 else None
    if items is not None:
        return Bag("list", [m.apply(args[0], [item]) for item in items])
    return _containers.many(m.apply(args[0], [_containers.element(m, arg) for arg in args[1:]]))


def _reordered(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return _containers.many(_containers.element(m, args[-1])) if args else m.unknown()


def _reversed(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and (text := text_of(args[0])) is not None:
        return Const(text[::-1])
    items = _containers.known_items(args[0]) if args else None
    return _reordered(m, args, kwargs) if items is None else Bag("list", items[::-1])


def _next(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and type(args[0]) is Data and args[0].name == "itertools.count":
        return m.unknown(flags=COUNTER | STATE if args[0].call < m.call else 0, name="next")
    return join([_containers.element(m, args[0]), *args[1:]]) if args else m.unknown()


def _extreme(name: str) -> Model:
    def extreme(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if len(args) == 1 and type(args[0]) is Bag and "key" in kwargs:
            item = _containers.element(m, args[0])
            m.apply(kwargs["key"], [item])
            return item
        return pure(m, f"builtins.{name}", args, kwargs)

    return extreme


def _quantifier(name: str) -> Model:
    def quantify(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        node = m.unknown(*args, name="or" if name == "any" else "and")
        if args and (items := _containers.known_items(args[0])) is not None:
            usual = {usually(item) for item in items}
            if (decisive := name == "any") in usual or None not in usual:
                node.guess = decisive if decisive in usual else not decisive
        return node

    return quantify


def _range(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    node = m.unknown(*args, name="range")
    bounds = [arg.guess for arg in args]
    if 0 < len(bounds) < 4 and all(type(bound) is int for bound in bounds) and bounds[2:] != [0]:
        node.guess = range(*bounds)
        if all(type(arg) is Const for arg in args) and not node.guess[4:] and m.device is None:
            return Bag("tuple", map(Const, node.guess))
    return node


def _len(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and type(args[0]) is Bag:
        return _container_methods.length(m, args[0])
    if args and type(args[0]) is Data and type(args[0].shape) is Bag and 0 in args[0].shape.slots:
        return args[0].shape.slots[0]
    flags = taint(args[0]) if args else 0
    counts_calls = flags & STATE and any(type(option) is Bag for option in options(args[0]))
    return m.unknown(flags=flags & ~(CONTENT | WEIGHT) | SHAPE | (COUNTER if counts_calls else 0), name="len")


def _super(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    owner = m.frame.function.owner if m.frame.function else None
    return Super(args[1] if len(args) == 2 else m.frame.receiver or NONE, owner)


def _type(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) == 1 and type(args[0]) is Instance and args[0].cls:
        return args[0].cls
    if len(args) == 1 and args[0].buffers:
        return Ref("torch.Tensor")
    if len(args) == 1 and type(args[0]) is Data and args[0].kind == "handle" and args[0].name == "event":
        return Ref("torch.cuda.Event")
    if len(args) == 1 and type(args[0]) is Data and args[0].kind == "layer":
        return Ref(f"torch.nn.{args[0].name}")
    return _about(m, args, kwargs)


def _about(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return m.unknown(flags=taint(args[0]) & CALLER if args else 0, name="type")


def _bytes(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    items = _containers.known_items(args[0]) if args else None
    return (items and _text.fold(lambda *codes: bytes(codes), items)) or m.unknown(*args)


def _print(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    m.effect("print", args, kwargs)
    return NONE


def _first(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return args[0] if args else m.unknown()


BUILTINS: dict[str, Model] = {
    "getattr": get_by_name,
    "hasattr": has_by_name,
    "setattr": set_by_name,
    "object.__setattr__": set_by_name,
    "type.__setattr__": set_by_name,
    "exec": execute,
    "eval": execute,
    "compile": _first,
    "iter": _first,
    "__import__": import_package,
    "globals": lambda m, args, kwargs: _objects.namespace(m.scope.root.slots),
    "locals": lambda m, args, kwargs: _objects.namespace(m.scope.slots),
    "vars": lambda m, args, kwargs: (
        Member(args[0], "__dict__") if args else _objects.namespace(m.scope.slots)
    ),
    "id": lambda m, args, kwargs: m.meta("id", args[0] if args else NONE, ADDRESS),
    "open": lambda m, args, kwargs: _sources.path(m, "file", args[:1]),
    **{kind: _collect(kind) for kind in ("tuple", "list", "set", "dict")},
    "frozenset": _collect("set"),
    "zip": _zip,
    "enumerate": _enumerate,
    "map": _map,
    "sorted": _reordered,
    "filter": _reordered,
    "reversed": _reversed,
    "next": _next,
    "min": _extreme("min"),
    "max": _extreme("max"),
    "len": _len,
    "range": _range,
    "any": _quantifier("any"),
    "all": _quantifier("all"),
    "super": _super,
    "type": _type,
    "isinstance": _about,
    "callable": _about,
    "bytes": _bytes,
    "print": _print,
}
