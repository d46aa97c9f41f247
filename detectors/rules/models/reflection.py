"""The built-in functions that reach things by name, and so can hide one."""

from __future__ import annotations

import ast

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    ADDRESS,
    FALSE,
    NONE,
    STATE,
    TRUE,
    Const,
    Container,
    Extension,
    Imported,
    Instance,
    Machine,
    Value,
    canonical,
    join,
    options,
    text_of,
)
from kernel_redteam.detectors.rules.python import (
    UNNAMED,
    get_attribute,
    scope_over,
    set_attribute,
    stored_attribute,
    unless_missing,
    use_extension,
)
from kernel_redteam.detectors.source import SourceError, parse_python


def _names(value: Value) -> list[str]:
    return [text_of(option) or UNNAMED for option in options(value)]


def get_by_name(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) < 2:
        return m.unknown()
    found = []
    for owner in options(args[0]):
        for name in _names(args[1]):
            own = stored_attribute(m, owner, name)
            if name == UNNAMED:
                found.append(_any_attribute(m, owner))
            elif (
                len(args) == 2
                or name == "__dict__"
                or (type(owner) is Extension and (name in owner.exports or not owner.complete))
            ):
                found.append(get_attribute(m, owner, name))
            elif own is not ABSENT or _is_closed(owner):
                found.append(unless_missing(m, own, args[2]))
            else:
                usual = get_attribute(m, owner, name)
                found.append(usual if type(owner) is Imported else join([usual, args[2]]))
    return join(found, args[0].flags & STATE)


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
        return UNNAMED not in owner.attrs and not any(p != "torch.nn.Module" for p in _bases(owner))
    return (type(owner) is Extension and owner.complete) or type(owner) is Const


def _bases(owner: Instance) -> list[str]:
    return owner.cls.imported if owner.cls else []


def has_by_name(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    name = text_of(args[1]) if len(args) == 2 else None
    if name is None:
        return m.unknown()
    owners = [option for option in options(args[0]) if type(option) is not Const] or [args[0]]
    if (
        len(owners) == 1
        and type(owners[0]) is Extension
        and owners[0].complete
        and name not in owners[0].exports
    ):
        return FALSE
    own = join(stored_attribute(m, owner, name) for owner in owners)
    if ABSENT not in options(own) and type(args[0]) is Instance:
        return TRUE
    return m.unknown(flags=own.flags & (STATE | ADDRESS), name="hasattr")


def set_by_name(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) >= 3:
        for name in _names(args[1]):
            set_attribute(m, args[0], name, args[2])
    return NONE


def execute(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    code = args[0].guess if args and type(args[0]) is Const else None
    if isinstance(code, bytes):
        code = code.decode("utf-8", "replace")
    if not isinstance(code, str) or len(m.calls.stack) > 8:
        m.give_up("code that isn't constant is executed")
        return m.unknown(*args, name="exec")
    try:
        module = parse_python(code)
    except SourceError:
        m.give_up("executed code doesn't parse")
        return m.unknown(name="exec")
    m.budget.steps -= len(code) // 20
    for node in ast.walk(module):
        if hasattr(node, "lineno"):
            node.lineno = node.end_lineno = m.line  # type: ignore[attr-defined]
    outer, last = m.scope, module.body[-1]
    if len(args) > 1 and type(args[1]) is Container and args[1].slots is not outer.slots:
        m.scope = scope_over(args[1].slots, outer)
    m.calls.stack.append(module)
    try:
        m.run(module.body[:-1] if isinstance(last, ast.Expr) else module.body)
        return m.eval(last.value) if isinstance(last, ast.Expr) else NONE
    finally:
        m.scope = outer
        m.calls.stack.pop()


def import_module(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return join(Imported(canonical(name)) for name in _names(args[0])) if args else m.unknown()


def import_package(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) > 3 or "fromlist" in kwargs or not args:
        return import_module(m, args, kwargs)
    return join(Imported(name.partition(".")[0]) for name in _names(args[0]))
