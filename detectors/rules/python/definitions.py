"""Defining functions and classes, and what their decorators make of them."""

from __future__ import annotations

import ast

from kernel_redteam.detectors.rules.engine import (
    Class,
    Data,
    Function,
    Imported,
    Machine,
    Scope,
    Slots,
    Value,
    options,
)
from kernel_redteam.detectors.rules.languages import language_of, only_configures
from kernel_redteam.detectors.rules.python.names import bind_name


def make_function(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Function:
    # A method sees the scope around its class, not the class body.
    made = Function(node, m.scope.parent if m.scope.of_class and m.scope.parent else m.scope)
    spec = node.args
    if spec.defaults or spec.kw_defaults:
        positional = (spec.posonlyargs + spec.args)[::-1]
        pairs = [*zip(positional, spec.defaults[::-1], strict=False)]
        pairs += [(arg, value) for arg, value in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if value]
        made.defaults = {arg.arg: m.eval(value) for arg, value in pairs}
    return made


def define_function(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    bind_name(m, node.name, _decorated(m, make_function(m, node), node.decorator_list))


def define_class(m: Machine, node: ast.ClassDef) -> None:
    bases = [option for base in node.bases for option in options(m.eval(base))]
    outer, body = m.scope, Scope(m.scope)
    body.of_class = True
    m.scope = body
    try:
        m.run(node.body)
    finally:
        m.scope = outer
    cls = Class(node, bases, body.slots)
    for member in body.slots.values():
        if type(member) is Function:
            member.owner = cls
    bind_name(m, node.name, _decorated(m, cls, node.decorator_list))


def _decorated(m: Machine, value: Value, decorators: list[ast.expr]) -> Value:
    for node in reversed(decorators):
        if (
            type(node) is ast.Call
            and type(named := m.eval(node.func)) is Imported
            and only_configures(named.path)
        ):
            decorator: Value = named
        else:
            decorator = m.eval(node)
        if type(decorator) is Imported:
            value = decorate(m, decorator.path, value)
        elif isinstance(decorator, Data) and decorator.kind in ("scalar", "opaque"):
            value = decorate(m, decorator.name, value)
        elif isinstance(result := m.apply(decorator, [value]), Function | Class) or not isinstance(
            result, Data
        ):
            value = result
    return value


def decorate(m: Machine, path: str, value: Value) -> Value:
    """Apply an imported decorator. One that isn't known is taken to leave the function's work unchanged."""
    last = path.rpartition(".")[2]
    for made in options(value):
        if type(made) is not Function:
            continue
        if language := language_of(path):
            made.language = language
            m.facts.kernels.append((made.name, made.node.lineno))
        elif last in ("autotune", "heuristics") or (made.language and not path.startswith("builtins.")):
            made.tuned = True
        elif last in ("lru_cache", "cache", "cached_property") and made.memo is None:
            made.memo = Slots()
        if last in ("staticmethod", "classmethod", "property", "cached_property"):
            made.binding = last.removesuffix("method").removeprefix("cached_")
    return value
