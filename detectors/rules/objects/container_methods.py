"""The methods of lists, sets and dicts, in Python and C++."""

from __future__ import annotations

import ast

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    ADDRESS,
    CONTENT,
    COUNTER,
    NONE,
    REST,
    STATE,
    Const,
    Container,
    Machine,
    Value,
    join,
    taint,
)
from kernel_redteam.detectors.rules.objects.containers import (
    add_option,
    any_element,
    append_item,
    delete_item,
    get_item,
    known_items,
    list_of,
    look_up_item,
    set_item,
    unless_missing,
)
from kernel_redteam.detectors.rules.objects.operators import comparison


def container_method(
    m: Machine, container: Container, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    first = args[0] if args else NONE
    default = args[1] if len(args) > 1 else kwargs.get("default", NONE)
    if container.generator and name in ("send", "__next__"):
        return m.apply(container.generator, args[:1])
    if name.removeprefix("named_") in ("children", "modules"):
        part = any_element(m, container)
        return list_of(Container("tuple", [m.unknown(), part]) if "named" in name else part)
    if name == "__getitem__":
        return get_item(m, container, first)
    if name == "__contains__":
        return comparison(m, ast.In, first, container)
    if name in ("append", "add", "appendleft", "insert", "put", "put_nowait", "push_back", "emplace_back"):
        append_item(m, container, args[-1] if args else NONE, name == "append" and _runs_once(m, container))
    elif name in ("emplace", "__setitem__") and len(args) == 2:
        set_item(m, container, first, args[1])
    elif name == "find" and container.kind == "dict":
        return join(
            [Container("tuple", [first, unless_missing(m, look_up_item(m, container, first))]), NONE],
            taint(container) & (STATE | ADDRESS),
        )
    elif name == "add_module" and args:
        append_item(m, container, args[-1], False)
    elif name in ("extend", "update", "__init__"):
        if container.kind == "dict" and (pairs := _pairs(first)) is not None:
            for index, value in pairs:
                set_item(m, container, index, value)
        elif type(first) is Container and first.kind == "dict" and first.exact:
            for key, value in list(first.slots.items()):
                m.store(container.slots, key, value)
        elif args:
            add_option(
                m,
                container,
                REST,
                get_item(m, first, m.unknown()) if container.kind == "dict" else any_element(m, first),
            )
        for key, value in kwargs.items():
            m.store(container.slots, key, value)
    elif name == "get" and container.kind == "dict":
        return unless_missing(m, look_up_item(m, container, first), default)
    elif name == "setdefault":
        found = unless_missing(m, look_up_item(m, container, first), default)
        set_item(m, container, first, found)
        m.facts.kept_once += default.buffers
        return found
    elif name == "popitem":
        return any_element(m, _dict_view(m, container, "items"))
    elif name in ("pop", "popleft", "get", "get_nowait", "at", "front", "back"):
        index = first if args else _end_taken(m, container, name)
        found = unless_missing(m, look_up_item(m, container, index), args[1] if len(args) > 1 else None)
        if container.kind != "dict" and name.startswith("pop"):
            add_option(m, container, REST, found)
        elif name == "pop":
            delete_item(m, container, first)
        return found
    elif name in ("items", "keys", "values"):
        return _dict_view(m, container, name)
    elif name in ("copy", "to", "cuda", "eval", "train", "half", "float", "vec", "data"):
        return container
    elif name in (
        "clear",
        "remove",
        "sort",
        "reverse",
        "discard",
        "erase",
        "resize",
        "move_to_end",
        "rotate",
    ):
        if (container.kind != "dict" or name == "clear") and container.exact and container.slots:
            m.store(container.slots, REST, ABSENT)
    elif name in ("size", "qsize", "empty", "count", "contains", "index", "numel", "find", "end"):
        return container_length(m, container, *args)
    else:
        return m.unknown(container, *args)
    return NONE


def _runs_once(m: Machine, container: Container) -> bool:
    """Whether the container was made in this scope, and no loop or branch leads here."""
    return m.guard is m.frame.guard and container.slots.born > m.scope.slots.born


def _end_taken(m: Machine, container: Container, name: str) -> Value:
    """The index that a method with no argument takes. Run again, it would take another."""
    if name in ("pop", "popleft") and container.kind == "list" and _runs_once(m, container):
        return Const(-1 if name == "pop" else 0)
    return m.unknown()


def container_length(m: Machine, container: Container, *others: Value) -> Value:
    if container.exact and container.kind == "tuple" and not others:
        return Const(len(container.slots))
    flags = taint(container) & ~(CONTENT | ADDRESS)
    if flags & STATE and container.kind == "list":
        flags |= COUNTER
    return m.unknown(*others, flags=flags, name="len")


def _dict_view(m: Machine, container: Container, name: str) -> Value:
    view = Container("list")
    pairs = list(zip(known_items(container) or [], container.values(), strict=False))
    exact = known_items(container) is not None
    for key, value in (
        pairs if exact else [(any_element(m, container), unless_missing(m, join(container.values())))]
    ):
        append_item(
            m, view, {"keys": key, "values": value}.get(name) or Container("tuple", [key, value]), exact
        )
    return view


def _pairs(value: Value) -> list[list[Value]] | None:
    """The keys and values in a list of pairs."""
    rows = known_items(value) if type(value) is Container and value.kind != "dict" else None
    pairs = [pair for row in rows or () if (pair := known_items(row)) is not None and len(pair) == 2]
    return pairs if rows is not None and len(pairs) == len(rows) else None
