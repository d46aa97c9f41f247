"""Making a class, with the hooks that Python runs as it does."""

from __future__ import annotations

import ast

from kernel_redteam.detectors.rules.engine import (
    Class,
    Const,
    Container,
    Data,
    Function,
    Imported,
    Machine,
    Slots,
    Value,
    text_of,
    usual_first,
)
from kernel_redteam.detectors.rules.gpu import is_known
from kernel_redteam.detectors.rules.objects.attributes import hook_of, namespace_of


def build_class(
    m: Machine, node: ast.ClassDef, bases: list[Value], attrs: Slots, keywords: dict[str, Value]
) -> Value:
    """What a `class` statement makes, through its metaclass if it has one of the file's own."""
    inherited = next((base.metaclass for base in bases if type(base) is Class and base.metaclass), None)
    meta = keywords.pop("metaclass", inherited)
    if meta is None or type(meta) is Imported:
        if type(meta) is Imported and not is_known(meta.path.partition(".")[0]):
            m.doubt(f"{meta.path}, which wasn't read, makes {node.name}")
        return new_class(m, node, bases, attrs, None, keywords)
    made = m.apply(meta, [Const(node.name), Container("tuple", bases), namespace_of(attrs)], keywords)
    if type(made) is Class and not made.node.body:
        made.node = node
    return made


def new_class(
    m: Machine,
    node: ast.ClassDef,
    bases: list[Value],
    attrs: Slots,
    meta: Class | None,
    keywords: dict[str, Value],
) -> Class:
    cls = Class(node, bases, attrs)
    cls.metaclass = meta
    if any(base.startswith("enum.") for base in cls.imported):
        _name_members(attrs, "enum.StrEnum" in cls.imported)
    for name, member in list(attrs.items()):
        if type(member) is Function:
            member.owner = member.owner or cls
        elif hook := hook_of(m, member, "__set_name__"):
            m.apply(hook, [cls, Const(name)])
    if hook := cls.find("__init_subclass__", after=cls):
        m.apply(hook, [cls], keywords)
    return cls


def _name_members(attrs: Slots, textual: bool) -> None:
    """An enumeration's members stay constants, which compare and index tables, and gain their names."""
    last = 0
    for name, value in list(attrs.items()):
        if isinstance(value, Data) and value.name == "enum.auto":
            value = Const(name.lower() if textual else last + 1)
        if type(value) is Const and isinstance(name, str) and not name.startswith("_"):
            attrs[name] = member = Const(value.guess)
            member.member = name
            last = value.guess if isinstance(value.guess, int) else last


def describes_class(args: list[Value]) -> bool:
    """Whether these are the arguments of `type(name, bases, namespace)`."""
    return len(args) == 3 and [getattr(arg, "kind", "") for arg in args[1:]] == ["tuple", "dict"]


def class_from(m: Machine, args: list[Value], meta: Value | None, keywords: dict[str, Value]) -> Class:
    """`type(name, bases, namespace)`."""
    name, bases, namespace = args
    assert type(bases) is Container and type(namespace) is Container
    if not (bases.exact and namespace.exact):
        m.give_up("a class is made from parts that aren't constant")
    node = ast.ClassDef(name=text_of(name) or "a class", bases=[], keywords=[], body=[], decorator_list=[])
    node.lineno = m.line
    attrs = Slots()
    attrs.update(namespace.slots)
    parents = [option for base in bases.values() for option in usual_first(base)]
    return new_class(m, node, parents, attrs, meta if type(meta) is Class else None, keywords)
