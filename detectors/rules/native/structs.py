"""C++ structs and classes. A method runs in a scope whose variables are the object's fields."""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass, field
from functools import lru_cache

from kernel_redteam.detectors.rules.engine import (
    Builtin,
    Container,
    Declaration,
    Function,
    Instance,
    Machine,
    NativeFunction,
    Scope,
    Value,
    join,
    options,
)

_OUTERMOST_NAME = re.compile(r"(\w+)\s*(?:<.*>)?\s*&*$", re.DOTALL)
_MAX_NESTING = 12


@dataclass(eq=False)
class Layout:
    name: str
    fields: list[Declaration] = field(default_factory=list)
    methods: list[NativeFunction] = field(default_factory=list)


class Struct(Builtin):
    """A type. Calling it makes an object."""

    def __init__(self, m: Machine, layout: Layout, scope: Scope) -> None:
        super().__init__(lambda args, kwargs: self.make(m, args))
        self.layout = layout
        self.scope = scope

    def make(self, m: Machine, args: list[Value]) -> Value:
        made = Instance(None)
        if len(m.calls.stack) > _MAX_NESTING:
            m.give_up("objects are nested too deeply")
            return m.unknown(*args)
        inside = Scope(self.scope)
        inside.slots = made.attrs
        made.attrs["this"] = made
        for node in self.layout.methods:
            name = "__call__" if node.name.replace(" ", "") == "operator()" else node.name
            overloads = [made.attrs[name]] if name in made.attrs else []
            made.attrs[name] = join([*overloads, Function(node, inside)])
        outer, line, m.scope = m.scope, m.line, inside
        m.calls.stack.extend(self.layout.fields[:1])
        try:
            m.run(self.layout.fields)
        finally:
            m.scope, m.line = outer, line
            del m.calls.stack[len(m.calls.stack) - bool(self.layout.fields) :]
        if (constructor := made.attrs.get(self.layout.name)) is not None:
            m.apply(constructor, args)
        else:
            made.attrs.update(zip((declared.name for declared in self.layout.fields), args, strict=False))
        return made


@lru_cache(maxsize=1024)
def _type_name(ctype: str) -> str | None:
    name = _OUTERMOST_NAME.search(ctype[-200:])
    return name[1] if name else None


def construct(m: Machine, ctype: str, value: Value | None, args: list[Value]) -> Value | None:
    """A new object, if a declaration's type is one of the source's own structs."""
    struct = m.scope.root.slots.get(_type_name(ctype))
    if type(struct) is not Struct:
        return None
    if value is None or (type(value) is Container and value.exact):
        return struct.make(m, args if value is None else value.values())
    return value


def specialise(function: Value, arguments: list[Value]) -> Value:
    """A function template with its parameters bound."""
    results = []
    for option in options(function):
        if type(option) is Function and isinstance(option.node, NativeFunction) and option.node.template:
            names = option.node.template
            option = copy.copy(option)
            option.scope = Scope(option.scope)
            option.scope.slots.update(zip(names, arguments, strict=False))
        results.append(option)
    return results[0] if len(results) == 1 else join(results)
