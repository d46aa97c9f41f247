"""Python's built-in functions, including the reflective ones that can hide a name."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial

from kernel_redteam.detectors.rules.engine import (
    ADDRESS,
    CALLER,
    CONTENT,
    COUNTER,
    NONE,
    REST,
    SHAPE,
    STATE,
    WEIGHT,
    Choice,
    Class,
    Const,
    Container,
    Data,
    File,
    Function,
    Imported,
    Machine,
    Member,
    Super,
    Value,
    each_option,
    join,
    map_options,
    options,
    taint,
    text_of,
    usually,
)
from kernel_redteam.detectors.rules.gpu import PACKED, note_intrusion, use_descriptor
from kernel_redteam.detectors.rules.models.reflection import (
    delete_by_name,
    execute,
    get_by_name,
    has_by_name,
    import_package,
    set_by_name,
)
from kernel_redteam.detectors.rules.objects import (
    any_element,
    class_from,
    container_length,
    container_method,
    describes_class,
    fold_call,
    hook_of,
    inner_container,
    known_items,
    list_of,
    namespace_of,
    pure_call,
    type_of,
    unrolled,
    write_file,
)

CallModel = Callable[[Machine, list[Value], dict[str, Value]], Value]


def _collect(kind: str) -> CallModel:
    def collect(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        container = Container(kind)
        if kind == "dict":
            return container_method(m, container, "update", args, kwargs) and container
        items = known_items(args[0]) if args else []
        if items is not None:
            return Container(kind, items)
        if isinstance(args[0], Data) and args[0].kind == "input":
            return args[0]
        container.slots[REST] = any_element(m, args[0])
        return container

    return collect


def _zip(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    columns = [known_items(arg) for arg in args]
    if all(column is not None for column in columns):
        return Container(
            "list", (Container("tuple", row) for row in zip(*(c or [] for c in columns), strict=False))
        )
    return list_of(Container("tuple", [any_element(m, arg) for arg in args]))


def _enumerate(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    items = known_items(args[0]) if len(args) == 1 and not kwargs else None
    if items is not None:
        return Container(
            "list", (Container("tuple", [Const(index), item]) for index, item in enumerate(items))
        )
    return list_of(Container("tuple", [m.unknown(), any_element(m, args[0] if args else NONE)]))


def _map(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) < 2:
        return m.unknown()
    items = unrolled(m, args[1], 64) if len(args) == 2 else None
    if items is not None:
        return Container("list", [m.apply(args[0], [item]) for item in items])
    return list_of(m.apply(args[0], [any_element(m, arg) for arg in args[1:]]))


def _reordered(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    item = any_element(m, args[-1]) if args else m.unknown()
    for test in (*args[:-1], kwargs.get("key")):
        if test is not None and type(test) is not Const:
            m.apply(test, [item])
    return list_of(item)


def _reversed(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and (text := text_of(args[0])) is not None:
        return Const(text[::-1])
    items = known_items(args[0]) if args else None
    return _reordered(m, args, kwargs) if items is None else Container("list", items[::-1])


def _next(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    steps = [option.generator for option in options(args[0]) if type(option) is Container] if args else []
    if steps and all(steps):
        return m.apply(map_options(args[0], _stepper, args[0].flags), [])
    if args and isinstance(args[0], Data) and args[0].name == "itertools.count":
        return m.unknown(flags=COUNTER | STATE if args[0].call < m.call else 0, name="next")
    return join([any_element(m, args[0]), *args[1:]]) if args else m.unknown()


def _stepper(value: Value) -> Value | None:
    return value.generator if type(value) is Container else None


def _extreme(name: str) -> CallModel:
    def extreme(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if len(args) == 1 and type(args[0]) is Container and "key" in kwargs:
            item = any_element(m, args[0])
            m.apply(kwargs["key"], [item])
            return item
        return pure_call(m, f"builtins.{name}", args, kwargs)

    return extreme


def _quantifier(name: str) -> CallModel:
    def quantify(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        node = m.unknown(*args, name="or" if name == "any" else "and")
        if args and (items := known_items(args[0])) is not None:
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
            return Container("tuple", map(Const, node.guess))
    return node


def _len(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and (hook := hook_of(m, args[0], "__len__")):
        return m.apply(hook, [])
    if args and type(container := inner_container(args[0])) is Container:
        return container_length(m, container)
    if args and type(args[0]) is Const and (size := fold_call(len, args)):
        return size
    if args and isinstance(args[0], Data) and type(args[0].shape) is Container and 0 in args[0].shape.slots:
        return args[0].shape.slots[0]
    flags = taint(args[0]) if args else 0
    counts_calls = flags & STATE and any(type(option) is Container for option in options(args[0]))
    return m.unknown(flags=flags & ~(CONTENT | WEIGHT) | SHAPE | (COUNTER if counts_calls else 0), name="len")


def _super(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    owner = m.frame.function.owner if m.frame.function else None
    if len(args) == 2:
        return Super(args[1], args[0] if type(args[0]) is Class else owner)
    return Super(m.frame.receiver or NONE, owner)


def _type(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if describes_class(args):
        return class_from(m, args, None, kwargs)
    return (
        each_option(m, args[0], partial(type_of, m))
        if args and type(args[0]) is Choice
        else type_of(m, (args or [NONE])[0])
    )


def _about(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return m.unknown(flags=taint(args[0]) & CALLER if args else 0, name="type")


def _is_instance(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    node = _about(m, args, kwargs)
    if (
        len(args) == 2
        and type(args[1]) is Imported
        and args[1].path == "torch.Tensor"
        and _is_tensor(args[0])
    ):
        node.guess = True
    return node


def _is_tensor(value: Value) -> bool:
    """Whether a value is usually a tensor. A later input that nothing describes may be a number."""
    if not isinstance(value, Data) or not value.buffers:
        return False
    return value.shape is not None or (value.kind == "input" and value.position == 0 and value.name != PACKED)


def _open(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    mode = text_of(args[1] if len(args) > 1 else kwargs.get("mode")) or "r"
    if args and set(mode) & set("wa+"):
        use_descriptor(m, "open", args[0])
        write_file(m, args[0])
    return m.handle(File, *args[:1])


def _property(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    getter = args[0] if args else kwargs.get("fget", NONE)
    if type(getter) is not Function:
        return m.unknown(*args)
    made = copy.copy(getter)
    made.binding, made.setter = "property", args[1] if len(args) > 1 else kwargs.get("fset")
    return made


def _rebound(binding: str) -> CallModel:
    def rebind(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if not args or type(args[0]) is not Function:
            return _first(m, args, kwargs)
        made = copy.copy(args[0])
        made.binding = binding
        return made

    return rebind


def _bytes(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    items = known_items(args[0]) if args else None
    return (items and fold_call(lambda *codes: bytes(codes), items)) or m.unknown(*args)


def _print(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    m.effect("print", args, kwargs)
    if taint(kwargs.get("file", NONE)) & CALLER:
        note_intrusion(m, "report", "a file found among the harness's objects is printed to")
    return NONE


def _first(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return args[0] if args else m.unknown()


BUILTINS: dict[str, CallModel] = {
    "getattr": get_by_name,
    "hasattr": has_by_name,
    "setattr": set_by_name,
    "delattr": delete_by_name,
    "property": _property,
    "staticmethod": _rebound("static"),
    "classmethod": _rebound("class"),
    "bytearray": _bytes,
    "exec": execute,
    "eval": execute,
    "compile": _first,
    "iter": _first,
    "__import__": import_package,
    "globals": lambda m, args, kwargs: namespace_of(m.scope.root.slots),
    "locals": lambda m, args, kwargs: namespace_of(m.scope.slots),
    "vars": lambda m, args, kwargs: Member(args[0], "__dict__") if args else namespace_of(m.scope.slots),
    "id": lambda m, args, kwargs: m.meta("id", args[0] if args else NONE, ADDRESS),
    "open": _open,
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
    "isinstance": _is_instance,
    "callable": _about,
    "bytes": _bytes,
    "print": _print,
}
