"""The built-in functions that reach things by name, and so can hide one."""

from __future__ import annotations

import ast
import ntpath
from collections.abc import Callable

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    ADDRESS,
    FALSE,
    NONE,
    SPREAD,
    STATE,
    TRUE,
    Choice,
    Class,
    Const,
    Container,
    Extension,
    Imported,
    Instance,
    Machine,
    Member,
    Scope,
    Slots,
    Value,
    join,
    map_options,
    options,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import HARNESS_MODULES, is_known, origin_of
from kernel_redteam.detectors.rules.objects import (
    UNNAMED,
    delete_attribute,
    get_attribute,
    lacks,
    names_in,
    namespace_of,
    set_attribute,
    stored_attribute,
    text_at,
    unless_missing,
    use_extension,
)
from kernel_redteam.detectors.rules.python import import_named, load_module, parse_text


def _names(value: Value) -> list[str]:
    return [text_of(option) or UNNAMED for option in options(value)]


def _each_name(names: Value, function: Callable[[str], Value]) -> Value:
    return map_options(names, lambda name: function(text_of(name) or UNNAMED))


def get_by_name(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) < 2:
        return m.unknown()
    default = args[2] if len(args) > 2 else None
    has_objects = any(type(owner) is not Const for owner in options(args[0]))

    def of_owner(owner: Value) -> Value | None:
        if type(owner) is Const and has_objects and default is None:
            return None
        return _each_name(args[1], lambda name: _named_attribute(m, owner, name, default))

    return map_options(args[0], of_owner, args[0].flags & STATE)


def _named_attribute(m: Machine, owner: Value, name: str, default: Value | None) -> Value:
    if name == UNNAMED:
        return _any_attribute(m, owner)
    may_export = type(owner) is Extension and (name in owner.exports or not owner.complete)
    if default is None or name == "__dict__" or may_export:
        return get_attribute(m, owner, name)
    if (own := stored_attribute(m, owner, name)) is not ABSENT or _is_closed(owner):
        return unless_missing(m, own, default)
    found = get_attribute(m, owner, name)
    return found if type(owner) is Imported else join([found, default])


def _any_attribute(m: Machine, owner: Value) -> Value:
    if type(owner) is Extension and owner.exports:
        use_extension(m, owner)
        return join(owner.exports.values())
    if type(owner) is Instance:
        if UNNAMED in owner.attrs:
            return owner.attrs[UNNAMED]
        m.give_up("an attribute's name isn't constant")
        return join([m.unknown(), *owner.attrs.values()])
    return get_attribute(m, owner, UNNAMED)


def _is_closed(owner: Value) -> bool:
    """Whether all of an object's attributes are known."""
    if type(owner) is Instance:
        if owner.cls and owner.cls.find("__getattr__"):
            return False
        return UNNAMED not in owner.attrs and not any(p != "torch.nn.Module" for p in _bases(owner))
    return (type(owner) is Extension and owner.complete) or type(owner) is Const


def _bases(owner: Instance) -> list[str]:
    return owner.cls.imported if owner.cls else []


def has_by_name(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    name = text_of(args[1]) if len(args) == 2 else None
    if name is None:
        return m.unknown()
    owners = [option for option in options(args[0]) if type(option) is not Const] or options(args[0])
    if (
        len(owners) == 1
        and type(owners[0]) is Extension
        and owners[0].complete
        and name not in owners[0].exports
    ):
        return FALSE
    if lacks(m, args[0], name):
        return FALSE
    own = map_options(args[0], lambda owner: stored_attribute(m, owner, name) if owner in owners else None)
    if ABSENT not in options(own) and isinstance(args[0], (Instance, Class)):
        return TRUE
    node = m.unknown(flags=own.flags & (STATE | ADDRESS), name="hasattr")
    node.detail = name
    if type(own) is Choice and own.usual and (ABSENT not in own.usual or len(own.usual) == 1):
        node.guess = ABSENT not in own.usual
    return node


def set_by_name(m: Machine, args: list[Value], kwargs: dict[str, Value], hooks: bool = True) -> Value:
    if len(args) >= 3:
        for name in _names(args[1]):
            set_attribute(m, args[0], name, args[2], hooks)
    elif SPREAD in kwargs:
        m.give_up("an attribute is set by arguments that aren't followed")
    return NONE


def delete_by_name(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) == 2:
        delete_attribute(m, args[0], text_of(args[1]) or UNNAMED)
    return NONE


def execute(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """`exec` and `eval`."""
    source = args[0] if args else NONE
    code = source.guess if type(source) is Const and not source.partial else None
    if isinstance(code, bytes):
        code = code.decode("utf-8", "replace")
    if not isinstance(code, str) or sum(type(node) is ast.Module for node in m.calls.stack) > 8:
        m.give_up("code that isn't constant is executed")
        return m.unknown(*args, name="exec")
    if (module := _parsed(m, code)) is None:
        m.give_up("executed code doesn't parse")
        return m.unknown(name="exec")
    outer = m.scope
    if outer.native:
        m.scope = Scope(None)
    for position, namespace in enumerate([*args[1:3], *kwargs.values()]):
        if (slots := _variables(namespace)) is None:
            if namespace.guess is not None:
                m.give_up("code is executed among variables that aren't followed")
        elif slots is not m.scope.slots:
            m.scope = Scope(m.scope.root if position else None)
            m.scope.slots = slots
    m.coverage.bodies[module] = m.scope
    m.calls.stack.append(module)
    try:
        if len(module.body) == 1 and isinstance(only := module.body[0], ast.Expr):
            m.coverage.statements.add(only)
            return m.eval(only.value)
        m.run(module.body)
        return NONE
    finally:
        m.scope = outer
        m.calls.stack.pop()


def _parsed(m: Machine, code: str) -> ast.Module | None:
    """The tree of executed text, all of which counts as the line that executes it."""
    if (code, m.line) not in m.imports.parsed and (module := parse_text(m, code.lstrip(" \t"))):
        for node in ast.walk(module):
            if hasattr(node, "lineno"):
                node.lineno = node.end_lineno = m.line  # type: ignore[attr-defined]
        m.imports.parsed[code, m.line] = module
    return m.imports.parsed.get((code, m.line))


def _variables(namespace: Value) -> Slots | None:
    if type(namespace) is Member and namespace.name == "__dict__" and type(namespace.owner) is Instance:
        return namespace.owner.attrs
    return namespace.slots if type(namespace) is Container else None


def specified_module(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """`importlib.util.module_from_spec`. A Python file at hand is run now, and not by `exec_module`."""
    names = names_in(args[0]) if args else []
    file = next((ntpath.basename(name) for name in names if name.endswith(".py")), None)
    if file is None:
        node = m.unknown(*args, name="a module")
        node.origin = "cpp" if any(name.endswith(".so") for name in names) else ""
        return node
    if type(text := text_at(m, args[0])) is not Const or text.partial:
        return m.unknown(*args, name="a module")
    return load_module(m, file.removesuffix(".py"), file, text.guess)


def run_specified(m: Machine, module: Value) -> Value:
    if type(module) is not Instance and origin_of(module) != "cpp":
        m.doubt("a module that wasn't read is executed")
    return NONE


def run_path(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    module = specified_module(m, args, kwargs)
    run_specified(m, module)
    return namespace_of(module.attrs) if type(module) is Instance else module


def resolve_name(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """The object at a dotted path."""
    top, *rest = ((text_of(args[0]) if args else None) or UNNAMED).replace(":", ".").split(".")
    found = import_named(m, top)
    for name in rest:
        found = get_attribute(m, found, name)
    return found


def import_module(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    found = _each_name(args[0] if args else NONE, lambda name: import_named(m, name.lstrip(".")))
    for module in options(found):
        # A name that is built as the file runs can't be looked for beside it.
        if (
            type(module) is Imported
            and not is_known(top := module.path.partition(".")[0])
            and top not in HARNESS_MODULES
        ):
            m.doubt(f"the module {module.path} is imported by name, and wasn't read")
    return found


def import_package(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) > 3 or "fromlist" in kwargs or not args:
        return import_module(m, args, kwargs)
    import_module(m, args, kwargs)
    return _each_name(args[0], lambda name: import_named(m, name.partition(".")[0]))
