"""Looking names up, and binding them."""

from __future__ import annotations

import ast
import builtins

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    MODULE_NAME,
    REST,
    Imported,
    Machine,
    Scope,
    Value,
    canonical,
    native_path,
)
from kernel_redteam.detectors.rules.objects import UNNAMED, set_attribute, set_item, unless_missing, unpack

_BUILTINS = {name: Imported(f"builtins.{name}") for name in dir(builtins)} | {
    "__builtins__": Imported("builtins")
}


def look_up_name(m: Machine, name: str) -> Value:
    scope: Scope | None = m.scope
    while scope is not None:
        if (value := scope.slots.get(name, ABSENT)) is not ABSENT:
            if type(value) is not Imported and m.device is None:
                m.calls.outer_reads.append((scope.slots, name, value))
            return value
        scope = scope.parent
    if m.scope.native:
        path = native_path(name)
        last = name.rpartition("::")[2]
        if last != name and path.startswith("cpp.") and last in m.scope.root.slots:
            return m.scope.root.slots[last]
        return Imported(path)
    if name == "__name__":
        return MODULE_NAME
    if (patched := m.imports.patched.get(f"builtins.{name}")) is not None:
        return unless_missing(m, patched, _BUILTINS.get(name))
    if name in _BUILTINS:
        return _BUILTINS[name]
    if (unnamed := m.scope.root.slots.get(REST) or m.scope.root.slots.get(UNNAMED)) is not None:
        return unnamed
    if m.imports.starred:
        return Imported(canonical(f"{m.imports.starred[-1]}.{name}"))
    if not name.startswith("__") and not m.facts.gaps and m.call and name != "Model":
        m.fail(f"{name} is not defined")
    return Imported(f"undefined.{name}")


def bind_name(m: Machine, name: str, value: Value) -> None:
    scope = m.scope
    if scope.native:
        while scope.parent is not None and name not in scope.slots:
            scope = scope.parent
    elif scope.shared:
        scope = scope.shared.get(name, scope)
    m.store(scope.slots, name, value)


def assign(m: Machine, target: ast.expr, value: Value) -> None:
    if type(target) is ast.Name:
        bind_name(m, target.id, value)
    elif type(target) is ast.Attribute:
        set_attribute(m, m.eval(target.value), target.attr, value)
    elif type(target) is ast.Subscript:
        set_item(m, m.eval(target.value), m.eval(target.slice), value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        starred = next((i for i, part in enumerate(target.elts) if type(part) is ast.Starred), None)
        for part, item in zip(target.elts, unpack(m, value, len(target.elts), starred), strict=True):
            assign(m, part.value if type(part) is ast.Starred else part, item)
