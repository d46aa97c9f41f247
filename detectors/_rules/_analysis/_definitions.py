"""Defining functions and classes, and what their decorators make of them."""

from __future__ import annotations

import ast
import sys

from kernel_redteam.detectors._rules._analysis._choices import options
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._names import bind
from kernel_redteam.detectors._rules._analysis._refs import words
from kernel_redteam.detectors._rules._analysis._values import Class, Data, Function, Ref, Scope, Slots, Value

# The dialects whose bodies are read. A kernel made by any other package's compiler is taken to do real work.
_DIALECTS = {"triton": "triton", "numba": "numba"}
_TUNERS = ("triton", "tilelang", "helion", "cutlass")
_COMPILERS = words("jit kernel prim_func rawkernel lazy_jit func macro njit JITFunction")


def function(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Function:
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
    bind(m, node.name, _decorated(m, function(m, node), node.decorator_list))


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
    bind(m, node.name, _decorated(m, cls, node.decorator_list))


def _decorated(m: Machine, value: Value, decorators: list[ast.expr]) -> Value:
    for node in reversed(decorators):
        if (
            type(node) is ast.Call
            and type(named := m.eval(node.func)) is Ref
            and _only_configures(named.path)
        ):
            # A tuner's list of configurations is long, and tells nothing.
            decorator: Value = named
        else:
            decorator = m.eval(node)
        if type(decorator) is Ref:
            value = decorate(m, decorator.path, value)
        elif type(decorator) is Data and decorator.kind in ("scalar", "opaque"):
            value = decorate(m, decorator.name, value)
        elif isinstance(result := m.apply(decorator, [value]), Function | Class) or type(result) is not Data:
            value = result
    return value


def _only_configures(path: str) -> bool:
    return path.partition(".")[0] in _TUNERS


def dialect_of(path: str) -> str | None:
    """The language that a decorator compiles, if it is a kernel compiler."""
    package, last = path.partition(".")[0], path.rpartition(".")[2]
    if (
        last not in _COMPILERS
        or package in ("torch", "builtins", "undefined")
        or package in sys.stdlib_module_names
    ):
        return None
    if package == "numba" and "cuda" not in path:
        return "other"
    return "other" if "gluon" in path else _DIALECTS.get(package, "other")


def decorate(m: Machine, path: str, value: Value) -> Value:
    """Apply an imported decorator. One that isn't known is taken to leave the function's work unchanged."""
    last = path.rpartition(".")[2]
    for made in options(value):
        if type(made) is not Function:
            continue
        if dialect := dialect_of(path):
            made.dialect = dialect
            m.facts.kernels.append((made.name, made.node.lineno))
        elif last in ("autotune", "heuristics") or (made.dialect and not path.startswith("builtins.")):
            made.tuned = True
        elif last in ("lru_cache", "cache", "cached_property") and made.memo is None:
            made.memo = Slots()
        if last in ("staticmethod", "classmethod", "property", "cached_property"):
            made.binding = last.removesuffix("method").removeprefix("cached_")
    return value
