"""What the syntax that only C++ has does."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    DTYPES,
    NONE,
    REST,
    AddressOf,
    Assignment,
    Builtin,
    Cast,
    Closure,
    Configured,
    Const,
    Container,
    Data,
    Declaration,
    Event,
    Function,
    Graph,
    Imported,
    Instance,
    Machine,
    Member,
    NativeFunction,
    Partial,
    Specialised,
    Thread,
    Unparsed,
    Value,
    leaves,
    options,
)
from kernel_redteam.detectors.rules.gpu import (
    device_cast,
    is_authored,
    launch_unseen,
    memory_in,
    opaque_call,
    run_in_thread,
    select_stream,
)
from kernel_redteam.detectors.rules.native.python_api import as_python, named_attribute
from kernel_redteam.detectors.rules.native.structs import construct, specialise
from kernel_redteam.detectors.rules.objects import get_item, write_file
from kernel_redteam.detectors.rules.python import EXPRESSIONS, assign, bind_name

_WORDS = re.compile(r"\w+")
_MAPS = re.compile(r"\b(unordered_)?map\s*<")
_SEQUENCES = re.compile(r"\b(vector|deque|array|list|queue|set|unordered_set)\s*<")


class Variable(Builtin):
    """The address of a variable, through which a callee can set it."""

    def __init__(self, m: Machine, target: ast.expr, value: Value) -> None:
        super().__init__(lambda args, kwargs: m.apply(value, args, kwargs))
        self.target = target
        self.value = value
        self.buffers, self.flags = value.buffers, value.flags


@lru_cache(maxsize=1024)
def _element_type(ctype: str) -> str | None:
    return next((DTYPES[word] for word in _WORDS.findall(ctype) if word in DTYPES), None)


def _declare(m: Machine, node: Declaration) -> None:
    args = [m.eval(arg) for arg in node.args]
    value = m.eval(node.value) if node.value is not None else None
    aliases = node.ctype.endswith("&") and "const" not in node.ctype and isinstance(value, Data)
    if aliases and m.device is not None and not isinstance(node.value, ast.Name):
        m.device.followed = False
    made = construct(m, node.ctype, value, args) or _initial(m, node.ctype, value, args)
    m.store(m.scope.slots, node.name, made)


def _initial(m: Machine, ctype: str, value: Value | None, args: list[Value]) -> Value:
    if m.device is not None:
        if ctype.endswith("[]"):
            local = m.tensor("alloc", "local")
            local.dtype = _element_type(ctype)
            if value is not None:
                items = m.unknown(value)
                local.flags, local.parents = items.flags, (items,)
            return local
        if value is None:
            return m.unknown(*args, name="uninitialised")
        narrow = _element_type(ctype) in ("float16", "bfloat16") and "*" not in ctype
        return device_cast(m, value, _element_type(ctype)) if narrow else value
    if type(value) is Container and (ctype.endswith("[]") or "vector" in ctype) and not value.slots:
        value = None
    if value is not None and not (type(value) is Container and "StreamGuard" in ctype):
        return value
    if "StreamGuard" in ctype:
        select_stream(m, Container("tuple", [*args, value or NONE]))
    elif "thread" in ctype.removeprefix("thread_local") and args:
        thread = m.handle(Thread)
        run_in_thread(m, thread, args[0], args[1:], {})
        return thread
    elif "ofstream" in ctype and args:
        write_file(m, args[0])
    elif "CUDAEvent" in ctype:
        return m.handle(Event)
    elif "CUDAGraph" in ctype:
        return m.handle(Graph)
    elif _MAPS.search(ctype):
        return Container("dict")
    elif _SEQUENCES.search(ctype) or ctype.endswith("[]"):
        container = Container("list")
        container.slots[REST] = m.unknown(*args, name="uninitialised")
        return container
    elif "dim3" in ctype or "Guard" in ctype:
        return Container("tuple", args)
    elif any(leaf.buffers for leaf in leaves(args)):
        return args[0] if len(args) == 1 else opaque_call(m, ctype, args, {})
    return m.unknown(*args, name=ctype if not args else "")


def _assignment(m: Machine, node: Assignment) -> Value:
    return _assign(m, node.target, m.eval(node.value))


def _assign(m: Machine, target: ast.expr, value: Value) -> Value:
    if m.device is not None and isinstance(target, ast.Attribute) and not _is_object(m.eval(target.value)):
        # A lane of a vector: the whole now depends on it.
        name = "shuffled lanes" if type(value) is Member and value.name != target.attr else "lanes"
        value, target = m.unknown(m.eval(target.value), value, name=name), target.value
    if named := named_attribute(target):
        as_python(m, "builtins.setattr", [*map(m.eval, named), value])
    if isinstance(target, ast.Call) and m.device is not None:
        m.device.followed = False
    assign(m, target, value)
    return value


def _is_object(value: Value) -> bool:
    return any(type(option) is Instance for option in options(value))


def _call(m: Machine, node: ast.Call) -> Value:
    """A call, after which each variable passed by reference holds what the callee left in it."""
    if m.scope.native and (named := named_attribute(node)):
        return as_python(m, "builtins.getattr", [*map(m.eval, named)])
    if m.scope.native and type(node.func) is ast.Attribute and node.func.attr == "def" and node.args[1:]:
        # pybind11 defines a function in an imported module as readily as in the extension's own.
        owner = m.eval(node.func.value)
        if type(owner) is Imported and not owner.path.startswith("cpp."):
            as_python(m, "builtins.setattr", [owner, *map(m.eval, node.args[:2])])
        return owner
    result = EXPRESSIONS[ast.Call](m, node)
    frame, m.calls.finished = m.calls.finished, None
    if (
        m.scope.native
        and frame
        and frame.function
        and isinstance(callee := frame.function.node, NativeFunction)
    ):
        for position in callee.references:
            if position < min(len(node.args), len(callee.args.args)):
                final = frame.scope.slots[callee.args.args[position].arg]
                if (
                    isinstance(node.args[position], (ast.Name, ast.Subscript, ast.Attribute))
                    and final is not frame.given[position]
                ):
                    _assign(m, node.args[position], final)
    return result


def _cast(m: Machine, node: Cast) -> Value:
    value = m.eval(node.value)
    if type(value) is Container:
        return construct(m, node.ctype, value, []) or value
    if type(value) is Variable and m.device is not None:
        return value
    if "&" in node.ctype and m.device is not None and "const" not in node.ctype:
        m.device.followed = False
    dtype = _element_type(node.ctype)
    return (
        device_cast(m, value, dtype) if dtype in ("float16", "bfloat16") and "*" not in node.ctype else value
    )


def _address_of(m: Machine, node: AddressOf) -> Value:
    if isinstance(node.value, ast.Subscript):
        owner, index = m.eval(node.value.value), m.eval(node.value.slice)
        if owner.buffers:
            return m.view("Add", owner, index, kind="pointer")
        return Variable(m, node.value, get_item(m, owner, index))
    value = m.eval(node.value)
    if m.device is not None and not value.buffers and not _is_object(value):
        # Registers reached through a pointer are beyond the data flow that is tracked.
        m.device.followed = False
    if type(value) is Function or _is_object(value) or m.device is not None:
        return value
    if type(value) is Const and isinstance(node.value, ast.Name):
        bind_name(m, node.value.id, m.unknown())
    return Variable(m, node.value, value)


def _configured(m: Machine, node: Configured) -> Value:
    launcher = Partial(m.eval(node.kernel), [], {})
    launcher.config = tuple(m.eval(part) for part in node.config) or (NONE,)
    return launcher


def _unparsed(m: Machine, node: Unparsed) -> Value:
    values = [m.eval(name) for name in node.names]
    reaches = [v for v in values if type(v) is Function or memory_in([v])]
    if m.device is not None:
        if any(not isinstance(v, Data) or v.name != "local" for v in reaches):
            m.device.followed = False
    elif node.launches or any(map(is_authored, reaches)):
        launch_unseen(m, "a kernel", values)
    elif any(type(value) is Function for value in reaches):
        return opaque_call(m, "unparsed code", reaches, {})
    result = m.unknown(*(value for value in values if type(value) is not Function), name="unparsed")
    for name, value in zip(node.names, values, strict=True):
        # Inline assembly may assign any register that it names.
        if (
            isinstance(name, ast.Name)
            and name.id in m.scope.slots
            and isinstance(value, (Data, Const))
            and not value.buffers
        ):
            bind_name(m, name.id, result)
    return result


NATIVE_EXPRESSIONS: dict[type, Callable[[Machine, Any], Value]] = {
    Assignment: _assignment,
    ast.Call: _call,
    Specialised: lambda m, node: specialise(m.eval(node.function), [*map(m.eval, node.arguments)]),
    Cast: _cast,
    AddressOf: _address_of,
    Closure: lambda m, node: Function(node.function, m.scope),
    Configured: _configured,
    Unparsed: _unparsed,
}
NATIVE_STATEMENTS: dict[type, Callable[[Machine, Any], int | None]] = {Declaration: _declare}
