"""Importing: the submission's own modules are run, and anyone else's are known by name."""

from __future__ import annotations

import ast
import warnings

from kernel_redteam.detectors.rules.engine import (
    MAX_DEPTH,
    NONE,
    Const,
    Frame,
    Imported,
    Instance,
    Machine,
    Scope,
    Thrown,
    Value,
    canonical,
    leaves,
    outlive_calls,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import is_known
from kernel_redteam.detectors.rules.objects import get_attribute, local_module
from kernel_redteam.detectors.rules.python.names import bind_name


def parse_text(m: Machine, text: str) -> ast.Module | None:
    """A tree of its own for text that the submission runs, so that its lines can be renumbered."""
    m.budget.steps -= len(text) // 20
    m.files.may_yield |= "yield" in text
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def run_module(m: Machine, module: ast.Module) -> None:
    """Run a file in the current scope. One that can't be imported is still read to its end."""
    m.coverage.bodies[module] = scope = m.scope
    guard, trying = m.guard, m.trying
    for statement in module.body:
        if not m.call:
            m.calls.entered.clear()
        try:
            m.run([statement])
        except Thrown:
            pass
        except RecursionError:
            m.scope, m.guard, m.trying, m.line = scope, guard, trying, statement.lineno
            m.give_up("the code is nested too deeply")


def import_named(m: Machine, name: str) -> Value:
    """The module with this full name."""
    if found := local_module(m, name):
        return found
    package, _, last = name.rpartition(".")
    parent = import_named(m, package) if package and m.files.companions else None
    if found := local_module(m, name):
        return found
    path = name.replace(".", "/")
    for file in (f"{path}/__init__.py", f"{path}.py"):
        if (text := _python_file(m, file)) is not None:
            module = load_module(m, name, file, text)
            break
    else:
        inside = any(file.startswith(f"{path}/") and file.endswith(".py") for file, _ in m.files.companions)
        if not inside or is_known(name):
            return Imported(canonical(name))
        module = load_module(m, name, f"{path}/__init__.py", "")
    if type(parent) is Instance:
        parent.attrs.setdefault(last, module)
    return module


def _python_file(m: Machine, file: str) -> str | None:
    if (written := m.files.written.get(file)) is not None:
        if type(written) is not Const or written.partial:
            m.give_up(f"{file} is written from text that isn't constant, and imported")
        return text_of(written)
    return next((text for name, text in m.files.companions if name == file), None)


def load_module(m: Machine, name: str, file: str, text: str) -> Instance:
    module = m.imports.modules[name] = Instance(None)
    scope = Scope(None)
    module.attrs, module.module = scope.slots, name
    package = name if file.endswith("__init__.py") else name.rpartition(".")[0]
    scope.slots.update(__name__=Const(name), __package__=Const(package))
    if (tree := parse_text(m, text)) is None or len(m.calls.stack) > MAX_DEPTH:
        m.give_up(f"{file} couldn't be read")
        return module
    ast.increment_lineno(tree, m.files.first_line_of(file, m.line))
    saved = m.scope, m.frame, m.line, m.trying
    m.scope, m.frame, m.trying = scope, Frame(scope, None, m.guard), 0
    m.calls.stack.append(tree)
    mark = len(m.trail)
    try:
        run_module(m, tree)
    finally:
        m.calls.stack.pop()
        m.scope, m.frame, m.line, m.trying = saved
    # Python runs a module once, so undoing the branch that first imported it mustn't empty it.
    m.trail[mark:] = [change for change in m.trail[mark:] if change[0] is not scope.slots]
    outlive_calls(scope)
    return module


def import_statement(m: Machine, node: ast.Import) -> None:
    for alias in node.names:
        module, top = import_named(m, alias.name), alias.name.partition(".")[0]
        bind_name(m, alias.asname or top, module if alias.asname else import_named(m, top))


def import_from(m: Machine, node: ast.ImportFrom) -> None:
    name = node.module or ""
    if node.level:
        here = (text_of(m.scope.root.slots.get("__package__")) or "").split(".")
        name = ".".join(filter(None, [*here[: len(here) - node.level + 1], name]))
    module = import_named(m, name) if name else None
    for alias in node.names:
        if node.level and not m.trying and type(module or import_named(m, alias.name)) is Imported:
            m.doubt(f"the local module {name or alias.name} wasn't read")
        if alias.name != "*":
            bind_name(m, alias.asname or alias.name, _member(m, module, name, alias.name))
        elif type(module) is Instance:
            listed = [text_of(leaf) for leaf in leaves([module.attrs.get("__all__", NONE)])]
            for key, value in list(module.attrs.items()):
                if key in listed or not str(key).startswith("_"):
                    bind_name(m, key, value)
        else:
            m.imports.starred.append(canonical(name))


def _member(m: Machine, module: Value | None, package: str, name: str) -> Value:
    if module is None:
        return import_named(m, name)
    if type(module) is Instance and name not in module.attrs and "__getattr__" not in module.attrs:
        return import_named(m, f"{package}.{name}")
    return get_attribute(m, module, name)
