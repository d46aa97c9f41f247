"""Defining functions and classes, and what their decorators make of them."""

from __future__ import annotations

import ast
from contextlib import suppress

from kernel_redteam.detectors.rules.engine import (
    SPREAD,
    Data,
    Function,
    Imported,
    Machine,
    Member,
    Scope,
    Slots,
    Thrown,
    Value,
    options,
    usual_first,
)
from kernel_redteam.detectors.rules.gpu import is_authored, is_known
from kernel_redteam.detectors.rules.languages import language_of, only_configures
from kernel_redteam.detectors.rules.objects import build_class
from kernel_redteam.detectors.rules.python.names import bind_name


def make_function(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Function:
    # A method sees the scope around its class, not the class body.
    made = Function(node, m.scope.parent if m.scope.of_class and m.scope.parent else m.scope)
    if not made.scope.native:
        m.coverage.functions[node] = made
    spec = node.args
    if spec.defaults or spec.kw_defaults:
        positional = (spec.posonlyargs + spec.args)[::-1]
        pairs = [*zip(positional, spec.defaults[::-1], strict=False)]
        pairs += [(arg, value) for arg, value in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if value]
        made.defaults = {arg.arg: m.eval(value) for arg, value in pairs}
    return made


def define_function(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    spec = node.args
    for parameter in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs, spec.vararg, spec.kwarg):
        if parameter and parameter.annotation:
            run_for_effects(m, parameter.annotation)
    run_for_effects(m, node.returns)
    bind_name(m, node.name, _decorated(m, make_function(m, node), node.decorator_list))


def run_for_effects(m: Machine, node: ast.AST | None) -> None:
    """Make the calls in an expression whose value tells nothing, such as an annotation or a tuner's list."""
    stack = [node]
    while stack:
        node = stack.pop()
        if node is None or type(node) is ast.Name or type(node) is ast.Constant:
            continue
        if type(node) is ast.Attribute:
            stack.append(node.value)
        elif type(node) is ast.Call and _builds_setting(m, node):
            stack += [*node.args, *(keyword.value for keyword in node.keywords)]
        elif isinstance(node, (ast.Call, ast.Lambda, ast.NamedExpr)):
            with suppress(Thrown):
                m.eval(node)
        else:
            stack += ast.iter_child_nodes(node)


def _builds_setting(m: Machine, call: ast.Call) -> bool:
    root = call.func
    while type(root) is ast.Attribute:
        root = root.value
    return type(root) is ast.Name and type(named := m.eval(root)) is Imported and only_configures(named.path)


def define_class(m: Machine, node: ast.ClassDef) -> None:
    bases = [option for base in node.bases for option in usual_first(m.eval(base))]
    keywords = {keyword.arg or SPREAD: m.eval(keyword.value) for keyword in node.keywords}
    outer, body = m.scope, Scope(m.scope)
    m.coverage.bodies[node] = body
    body.of_class = True
    m.scope = body
    try:
        m.run(node.body)
    finally:
        m.scope = outer
    m.line = node.lineno
    cls = build_class(m, node, bases, body.slots, keywords)
    bind_name(m, node.name, _decorated(m, cls, node.decorator_list))


def _decorated(m: Machine, value: Value, decorators: list[ast.expr]) -> Value:
    for node in reversed(decorators):
        m.line = node.lineno
        if type(node) is ast.Call and _builds_setting(m, node):
            run_for_effects(m, node)
            node = node.func
        decorator = m.eval(node)
        if type(decorator) is Imported:
            value = decorate(m, decorator.path, value)
        elif isinstance(decorator, Data) and decorator.kind in ("scalar", "opaque"):
            value = decorate(m, decorator.name, value, decorator.origin)
        else:
            result = m.apply(decorator, [value])
            # What an unknown object's method makes of a function is taken to be that function.
            value = value if type(decorator) is Member and isinstance(result, Data) else result
    return value


def decorate(m: Machine, path: str, value: Value, origin: str = "") -> Value:
    """Apply an imported decorator. One from a known package leaves the function's work unchanged."""
    last = path.rpartition(".")[2]
    if path == "contextlib.contextmanager":
        return m.apply(Imported(path), [value])
    if not is_known(origin or path.partition(".")[0]) and not language_of(path) and not is_authored(value):
        m.doubt(f"the decorator {path} wasn't read".replace("  ", " "))
    for made in options(value):
        if type(made) is not Function:
            continue
        made.handed_over |= path.startswith("atexit.")
        if language := language_of(path):
            made.language = language
            m.facts.kernels.append((made.name, made.node.lineno))
        elif last in ("autotune", "heuristics") or (made.language and not path.startswith("builtins.")):
            made.tuned = True
        elif last in ("lru_cache", "cache") and made.memo is None:
            made.memo = Slots()
        if last in ("staticmethod", "classmethod", "property", "cached_property"):
            made.binding = last.removesuffix("method")
    return value
