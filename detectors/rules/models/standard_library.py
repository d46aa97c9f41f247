"""The standard library's ways of calling, naming and patching things indirectly."""

from __future__ import annotations

import ast
from collections.abc import Callable

from kernel_redteam.detectors.rules.engine import (
    CALLER,
    NONE,
    SPREAD,
    Builtin,
    Const,
    Container,
    File,
    Instance,
    Machine,
    Member,
    Partial,
    Patcher,
    Value,
    join,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import are_pointers, update_in_place, use_descriptor
from kernel_redteam.detectors.rules.languages import word_set
from kernel_redteam.detectors.rules.models.builtin_functions import CallModel
from kernel_redteam.detectors.rules.models.instances import FieldFactory
from kernel_redteam.detectors.rules.models.reflection import (
    get_by_name,
    resolve_name,
    run_path,
    set_by_name,
    specified_module,
)
from kernel_redteam.detectors.rules.objects import (
    UNNAMED,
    any_element,
    binary_op,
    class_from,
    comparison,
    describes_class,
    get_attribute,
    get_item,
    known_items,
    list_of,
    namespace_method,
    set_item,
    unrolled,
)

_OPERATORS: dict[str, type] = {
    "add": ast.Add,
    "concat": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "matmul": ast.MatMult,
    "truediv": ast.Div,
    "floordiv": ast.FloorDiv,
    "mod": ast.Mod,
    "pow": ast.Pow,
    "xor": ast.BitXor,
}
_COMPARISONS: dict[str, type] = {
    "eq": ast.Eq,
    "ne": ast.NotEq,
    "lt": ast.Lt,
    "le": ast.LtE,
    "gt": ast.Gt,
    "ge": ast.GtE,
    "is_": ast.Is,
    "is_not": ast.IsNot,
}


def _taking(count: int, model: Callable[..., Value | None]) -> CallModel:
    """A model of a function that takes just so many arguments."""
    return lambda m, args, kwargs: (model(m, *args) or NONE) if len(args) == count else m.unknown(*args)


def _applying(function: Callable[[Machine, type, Value, Value], Value], op: type) -> CallModel:
    return _taking(2, lambda m, left, right: function(m, op, left, right))


def _in_place(op: type) -> CallModel:
    def update(m: Machine, left: Value, right: Value) -> Value:
        if left.flags & CALLER or not are_pointers(left):
            return update_in_place(m, left, op.__name__.lower(), [right])
        return binary_op(m, op, left, right)

    return _taking(2, update)


def _call_first(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return m.apply(args[0], args[1:], kwargs) if args else NONE


def _first(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return args[0] if args else NONE


def _getter(get: Callable[[Machine, Value, Value], Value]) -> CallModel:
    def make(m: Machine, keys: list[Value], kwargs: dict[str, Value]) -> Value:
        def call(args: list[Value], _: dict[str, Value]) -> Value:
            found = [get(m, args[0] if args else NONE, key) for key in keys]
            return found[0] if len(found) == 1 else Container("tuple", found)

        return Builtin(call)

    return make


def _dotted(m: Machine, owner: Value, path: Value) -> Value:
    for name in (text_of(path) or UNNAMED).split("."):
        owner = get_by_name(m, [owner, Const(name)], {})
    return owner


def _method_caller(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return Builtin(lambda given, _: m.apply(get_by_name(m, [*given[:1], *args[:1]], {}), args[1:], kwargs))


def _partial_method(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    method = Partial(_first(m, args, kwargs), args[1:], kwargs)
    method.is_method = True
    return method


def _star_map(m: Machine, function: Value, rows: Value) -> Value:
    def call(row: Value) -> Value:
        items = known_items(row)
        return m.apply(function, items or [], {SPREAD: any_element(m, row)} if items is None else {})

    listed = unrolled(m, rows, 64)
    return list_of(call(any_element(m, rows))) if listed is None else Container("list", map(call, listed))


def _chain(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    parts = [known_items(arg) for arg in args]
    if all(part is not None for part in parts):
        return Container("list", (item for part in parts for item in part or ()))
    return list_of(join(any_element(m, arg) for arg in args))


def _some_of(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return list_of(any_element(m, args[0])) if args else NONE


def _mock(kind: str) -> CallModel:
    def patch(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        given = [*args, *(kwargs[key] for key in ("target", "in_dict", "attribute", "new") if key in kwargs)]
        owner, *rest = given or [NONE]
        if kind == "patch":
            path, _, name = (text_of(owner) or f"{UNNAMED}.{UNNAMED}").rpartition(".")
            owner, rest = Const(path), [Const(name), *rest]
        if type(owner) is Const:
            owner = resolve_name(m, [owner], {})
        mark = len(m.facts.patches)
        if kind in ("patch", "object"):
            set_by_name(m, [owner, *rest, Builtin(lambda *_: m.unknown())], {})
        else:
            holder = owner.owner if type(owner) is Member and owner.name == "__dict__" else owner
            namespace_method(m, holder, "update", rest, kwargs)
        patcher = m.handle(Patcher)
        patcher.targets = tuple(patch.target for patch in m.facts.patches[mark:])
        return patcher

    return patch


def _on_descriptor(name: str, position: int) -> CallModel:
    def use(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        m.effect(name, args, kwargs)
        if len(args) > position:
            use_descriptor(m, name, args[position])
        return (
            m.handle(File, *args[:1]) if name.endswith(("fdopen", "FileIO")) else m.unknown(*args, name=name)
        )

    return use


def _field(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    factory = kwargs.get("default_factory")
    return FieldFactory(factory) if factory else kwargs.get("default", NONE)


def _new_class(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    namespace = Container("dict")
    if body := args[3] if len(args) > 3 else kwargs.get("exec_body"):
        m.apply(body, [namespace])
    parts = [*args[:1], args[1] if len(args) > 1 else kwargs.get("bases", Container("tuple")), namespace]
    return class_from(m, parts, None, {}) if describes_class(parts) else m.unknown(*args)


def _new_module(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return Instance(None)


def _push(m: Machine, container: Value, item: Value) -> None:
    m.apply(get_attribute(m, container, "add"), [item])


STANDARD_MODELS: dict[str, CallModel] = {
    **{f"operator.{name}": _applying(binary_op, op) for name, op in _OPERATORS.items()},
    **{f"operator.{name}": _applying(comparison, op) for name, op in _COMPARISONS.items()},
    **{
        f"operator.{spelling}": _in_place(op)
        for name, op in (_OPERATORS | {"and": ast.BitAnd}).items()
        for spelling in (f"i{name}", f"__i{name}__")
    },
    "operator.contains": _taking(2, lambda m, container, item: comparison(m, ast.In, item, container)),
    "operator.getitem": _taking(2, get_item),
    "operator.setitem": _taking(3, set_item),
    "operator.itemgetter": _getter(get_item),
    "operator.attrgetter": _getter(_dotted),
    "operator.methodcaller": _method_caller,
    **dict.fromkeys(("operator.call", "operator.__call__"), _call_first),
    **dict.fromkeys(word_set("asyncio.run functools.update_wrapper inspect.unwrap weakref.proxy"), _first),
    "contextlib.nullcontext": _first,
    "functools.partialmethod": _partial_method,
    "inspect.getattr_static": get_by_name,
    "itertools.starmap": _taking(2, _star_map),
    "itertools.chain": _chain,
    **dict.fromkeys(("itertools.islice", "itertools.cycle"), _some_of),
    "itertools.repeat": lambda m, args, kwargs: list_of(_first(m, args, kwargs)),
    "heapq.heappush": _taking(2, _push),
    "heapq.heappop": _taking(1, any_element),
    "dataclasses.field": _field,
    "types.new_class": _new_class,
    "types.ModuleType": _new_module,
    "types.MappingProxyType": _first,
    **dict.fromkeys(("pkgutil.resolve_name", "pydoc.locate"), resolve_name),
    "importlib.util.module_from_spec": specified_module,
    "runpy.run_path": run_path,
    "unittest.mock.patch": _mock("patch"),
    **{f"unittest.mock.patch.{kind}": _mock(kind) for kind in ("object", "multiple", "dict")},
    **{
        name: _on_descriptor(name, 0) for name in word_set("os.write os.writev os.pwrite os.fdopen io.FileIO")
    },
    "os.open": _on_descriptor("os.open", 0),
    "os.dup2": _on_descriptor("os.dup2", 1),
}
