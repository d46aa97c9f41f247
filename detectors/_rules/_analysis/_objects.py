"""Reading and setting attributes, on the file's own objects and on imported ones."""

from __future__ import annotations

from typing import Any

from kernel_redteam.detectors._rules._analysis import _tensors
from kernel_redteam.detectors._rules._analysis._choices import each, join, options
from kernel_redteam.detectors._rules._analysis._facts import Patch
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._refs import canonical, words
from kernel_redteam.detectors._rules._analysis._values import (
    ABSENT,
    CALLER,
    NONE,
    PHASE,
    Bag,
    Choice,
    Class,
    Const,
    Data,
    Extension,
    Function,
    Instance,
    Member,
    Partial,
    Ref,
    Scope,
    Slots,
    Super,
    Value,
    taint,
    text_of,
)

UNNAMED = "<unknown>"
"""In a dotted name, a part that isn't constant."""
FOUND = "<found>"
"""The start of the name of an object reached through the stack or the collector."""

_MODULE_METHODS = words("training to cuda eval half register_buffer register_parameter add_module")
_CONTAINER_METHODS = words(
    "size empty count find end begin at front back data push_back emplace_back emplace insert erase clear "
    "resize reserve pop_back vec contains"
)


def attribute(m: Machine, owner: Value, name: str) -> Value:
    if type(owner) is Ref:
        return _of_import(m, owner, name)
    if type(owner) is Data or (type(owner) is Choice and _only_tensors(owner)):
        if (own := stored(m, owner, name)) is not ABSENT:
            return _without_absent(own)
        return _tensors.attribute(m, owner, name)
    if type(owner) is Choice:
        if all(type(option) is Const for option in owner.options):
            return Member(owner, name)
        return each(owner, lambda option: attribute(m, option, name))
    if name in ("__name__", "__base__") and isinstance(owner, Function | Class):
        if name == "__name__":
            return Const(getattr(owner.node, "name", "<lambda>"))
        if type(owner) is Class and owner.imported:
            return Ref(owner.imported[0])
    if type(owner) is Extension:
        use_extension(m, owner)
        if name in owner.exports:
            return owner.exports[name]
        if owner.complete and not name.startswith("__"):
            m.fail(f"the extension exports no {name}")
        return owner.scope.slots.get(name) or Member(owner, name)
    if type(owner) is Member:
        return (
            attribute(m, _tensors.field(m, owner), name) if owner.name != "__dict__" else Member(owner, name)
        )
    if type(owner) is Bag and m.scope.native and name not in _CONTAINER_METHODS:
        return _field_of_list(m, owner, name)
    if type(owner) is Super:
        cls = owner.instance.cls if type(owner.instance) is Instance else owner.instance
        inherited = cls.find(name, owner.after) if type(cls) is Class else None
        return _bound(m, inherited, owner.instance) if inherited else Member(owner, name)
    if (own := stored(m, owner, name)) is not ABSENT:
        return _without_absent(own)
    if type(owner) is Instance and name == "__class__" and owner.cls:
        return owner.cls
    if type(owner) is Instance and owner.buffers:
        return _tensors.attribute(m, owner, name)
    if type(owner) is Instance and UNNAMED in owner.attrs and name not in _MODULE_METHODS:
        return owner.attrs[UNNAMED]
    if type(owner) is Const and owner.guess is None:
        m.fail(f"None has no {name}")
    return Member(owner, name)


def use_extension(m: Machine, extension: Extension) -> None:
    """What couldn't be read of an extension starts to matter once the extension is used."""
    m.facts.lost += extension.gaps
    extension.gaps = []


def _field_of_list(m: Machine, values: Bag, name: str) -> Value:
    """A field of a C++ value that was written as a list in braces, whose type isn't known."""
    position = {"x": 0, "y": 1, "z": 2, "first": 0, "second": 1}.get(name)
    if position is not None and values.kind == "tuple" and values.exact:
        return values.slots.get(position) or m.unknown()
    return join([*values.values(), m.unknown()])


def _only_tensors(choice: Choice) -> bool:
    return bool(choice.buffers) and all(type(option) in (Data, Const) for option in choice.options)


def _without_absent(value: Value) -> Value:
    if type(value) is Choice and ABSENT in value.options:
        return Choice(tuple(option for option in value.options if option is not ABSENT), value.flags)
    return value


def stored(m: Machine, owner: Value, name: str) -> Value:
    """The attribute as the file's own code set it, with ABSENT among the options if it may not have."""
    if type(owner) is Instance:
        own = owner.attrs.get(name, ABSENT)
        found = owner.cls.find(name) if owner.cls and ABSENT in options(own) else None
        if found is None:
            return own
        inherited = _bound(m, found, owner)
        return inherited if own is ABSENT else join([inherited, _without_absent(own)])
    if type(owner) is Class:
        found = owner.find(name)
        return ABSENT if not found else _bound(m, found, owner)
    if type(owner) is Ref:
        return m.foreign.get(f"{owner.path}.{name}", ABSENT)
    if type(owner) is Data:
        if owner.kind == "input" and name in m.on_inputs:
            return m.on_inputs[name]
        return owner.attrs.get(name, ABSENT) if owner.attrs else ABSENT
    if type(owner) is Function and owner.attrs:
        return owner.attrs.get(name, ABSENT)
    return ABSENT


def _bound(m: Machine, value: Value, owner: Value) -> Value:
    if type(value) is not Function or value.binding == "static":
        return value
    if value.binding == "class":
        cls = owner.cls if type(owner) is Instance else owner
        return Partial(value, [cls or owner], {})
    if type(owner) is Class:
        return value
    return m.apply(value, [owner]) if value.binding == "property" else Partial(value, [owner], {})


def _of_import(m: Machine, owner: Ref, name: str) -> Value:
    path = canonical(f"{owner.path}.{name}")
    if m.foreign and path in m.foreign and not path.startswith("torch.backends."):
        value = m.foreign[path]
        if ABSENT not in options(value):
            return value
        return _without_absent(value)
    if path == "sys.argv":
        # A harness may check and time in separate processes, told apart by their arguments.
        return m.unknown(flags=PHASE, name=path)
    if name == "__dict__":
        return Member(owner, name)
    if name == "__name__":
        return m.unknown() if owner.path.endswith(UNNAMED) else Const(owner.path.rpartition(".")[2])
    if path.startswith("torch.ops.") and (operator := m.operators.get(path.removeprefix("torch.ops."))):
        return operator
    if m.device is not None and path.startswith("cpp."):
        return m.unknown(name=path)
    return Ref(path[:400])


def set_attribute(m: Machine, owner: Value, name: Any, value: Value) -> None:
    for option in options(owner):
        if type(option) is Member:
            option = _tensors.field(m, option)
        if (
            type(value) is Instance
            and value.cls
            and getattr(option, "kind", "") in ("scalar", "opaque", "sequential")
        ):
            m.lose("a module is put inside another by a name that isn't followed")
        if isinstance(option, Instance | Class):
            m.store(
                option.attrs, name, join([option.attrs.get(name, value), value]) if name == UNNAMED else value
            )
        elif type(option) is Ref:
            if option.path.startswith("cpp."):
                _tensors.escape(m, [value])
            else:
                patch(m, canonical(f"{option.path}.{name}"), value, option)
        elif type(option) is Data and taint(option) & CALLER:
            patch(m, f"{FOUND}.{name}", value, option)
        elif type(option) is Data and option.buffers and name == "data":
            _tensors.update_in_place(m, option, "copy", [value])
        elif type(option) is Data and option.kind == "input":
            m.store(m.on_inputs, name, value)
        elif type(option) is Bag and m.scope.native:
            _tensors.escape(m, [value])
        elif isinstance(option, Data | Function):
            if option.attrs is None:
                option.attrs = Slots()
                option.attrs.born = option.time if isinstance(option, Data) else option.scope.slots.born
            m.store(option.attrs, name, value)
            if m.scope.native:
                _tensors.escape(m, [value])


def patch(m: Machine, target: str, value: Value, owner: Value | None = None) -> None:
    m.facts.patches.append(Patch(target, value, m.line, m.guard, m.call, owner))
    if UNNAMED not in target:
        m.store(m.foreign, target, value)


def foreign_item(m: Machine, owner: Ref, index: Value) -> Value:
    name = text_of(index)
    if owner.path == "sys.modules":
        if name == "submission":
            return own_module(m)
        names = [text_of(option) or UNNAMED for option in options(index)]
        return join(Ref(canonical(module)) for module in names)
    if owner.path == "os.environ":
        return m.foreign.get(f"os.environ.{name}") or m.unknown(name="os.environ")
    if owner.path.startswith(("cpp.", "typing.", "builtins.", "collections.")):
        return m.unknown(index) if owner.path.startswith("cpp.") else owner
    return Ref(f"{owner.path}.{name or UNNAMED}"[:400])


def set_foreign_item(m: Machine, owner: Value, index: Value, value: Value) -> None:
    path = owner.path if type(owner) is Ref else FOUND
    if path.startswith("cpp."):
        _tensors.escape(m, [value])
        return
    for option in options(index):
        patch(m, f"{path}.{text_of(option) or UNNAMED}", value, owner)


def own_module(m: Machine) -> Value:
    module = Instance(None)
    module.attrs = m.module.slots
    return module


def namespace(slots: Slots) -> Bag:
    bag = Bag("dict")
    bag.slots = slots
    return bag


def scope_over(slots: Slots, outer: Scope) -> Scope:
    """A module-level scope whose variables are a dict's items, as `exec` makes."""
    scope = Scope(None, outer.native)
    scope.slots = slots
    return scope


def namespace_method(
    m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    """A dict method on `owner.__dict__`, or on an imported table."""
    key = (text_of(args[0]) if args else None) or UNNAMED
    if name == "update":
        given = args[0].slots if args and type(args[0]) is Bag else {UNNAMED: args[0]} if args else {}
        for attr, value in [*given.items(), *kwargs.items()]:
            set_attribute(m, owner, attr if isinstance(attr, str) else UNNAMED, value)
    elif name in ("__setitem__", "setdefault") and len(args) == 2:
        own = _without_absent(stored(m, owner, key)) if name == "setdefault" else ABSENT
        value = args[1] if own is ABSENT else join([own, args[1]])
        set_attribute(m, owner, key, value)
        return value
    elif name == "get" and type(owner) is not Ref:
        own = stored(m, owner, key)
        default = args[1] if len(args) > 1 else NONE
        return join([default if option is ABSENT else option for option in options(own)], own.flags)
    elif name in ("items", "values"):
        value = attribute(m, owner, UNNAMED)
        return Bag("list", [value if name == "values" else Bag("tuple", [m.unknown(), value])])
    return attribute(m, owner, key)
