"""The methods of lists, sets and dicts, in Python and C++."""

from __future__ import annotations

from kernel_redteam.detectors._rules._analysis import _containers
from kernel_redteam.detectors._rules._analysis._choices import join
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._values import (
    ABSENT,
    ADDRESS,
    CONTENT,
    COUNTER,
    NONE,
    REST,
    STATE,
    Bag,
    Const,
    Value,
    taint,
)


def method(m: Machine, bag: Bag, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    first = args[0] if args else NONE
    default = args[1] if len(args) > 1 else kwargs.get("default", NONE)
    if name in ("append", "add", "appendleft", "insert", "put", "put_nowait", "push_back", "emplace_back"):
        straight = name == "append" and m.guard is m.frame.guard and bag.slots.born > m.scope.slots.born
        _containers.append(m, bag, args[-1] if args else NONE, straight)
    elif name == "emplace" and len(args) == 2:
        _containers.set_item(m, bag, first, args[1])
    elif name == "find" and bag.kind == "dict":
        return join(
            [Bag("tuple", [first, _containers.present(m, _containers.look_up(m, bag, first))]), NONE],
            taint(bag) & (STATE | ADDRESS),
        )
    elif name == "add_module" and args:
        _containers.append(m, bag, args[-1], False)
    elif name in ("extend", "update"):
        if type(first) is Bag and first.kind == "dict" and first.exact:
            for key, value in list(first.slots.items()):
                m.store(bag.slots, key, value)
        elif args:
            _containers.add_option(
                m,
                bag,
                REST,
                _containers.item(m, first, m.unknown())
                if bag.kind == "dict"
                else _containers.element(m, first),
            )
        for key, value in kwargs.items():
            m.store(bag.slots, key, value)
    elif name == "get" and bag.kind == "dict":
        return _containers.present(m, _containers.look_up(m, bag, first), default)
    elif name == "setdefault":
        found = _containers.present(m, _containers.look_up(m, bag, first), default)
        _containers.set_item(m, bag, first, found)
        return found
    elif name in ("pop", "popleft", "popitem", "get", "get_nowait", "at", "front", "back"):
        found = _containers.present(
            m, _containers.look_up(m, bag, first if args else m.unknown()), args[1] if len(args) > 1 else None
        )
        if bag.kind != "dict" and name.startswith("pop"):
            _containers.add_option(m, bag, REST, found)
        return found
    elif name in ("items", "keys", "values"):
        return _dict_view(m, bag, name)
    elif name in ("copy", "to", "cuda", "eval", "train", "half", "float", "vec", "data"):
        return bag
    elif name in ("clear", "remove", "sort", "reverse", "discard", "erase", "resize"):
        if bag.kind != "dict" and bag.exact:
            m.store(bag.slots, REST, ABSENT)
    elif name in ("size", "qsize", "empty", "count", "contains", "index", "numel", "find", "end"):
        return length(m, bag, *args)
    else:
        return m.unknown(bag, *args)
    return NONE


def length(m: Machine, bag: Bag, *others: Value) -> Value:
    if bag.exact and bag.kind == "tuple" and not others:
        return Const(len(bag.slots))
    flags = taint(bag) & ~(CONTENT | ADDRESS)
    if flags & STATE and bag.kind == "list":
        flags |= COUNTER
    return m.unknown(*others, flags=flags, name="len")


def _dict_view(m: Machine, bag: Bag, name: str) -> Value:
    view = Bag("list")
    pairs = list(zip(_containers.known_items(bag) or [], bag.values(), strict=False))
    exact = _containers.known_items(bag) is not None
    for key, value in (
        pairs if exact else [(_containers.element(m, bag), _containers.present(m, join(bag.values())))]
    ):
        _containers.append(
            m, view, {"keys": key, "values": value}.get(name) or Bag("tuple", [key, value]), exact
        )
    return view
