"""Reading and setting attributes, on the file's own objects and on imported ones."""

from __future__ import annotations

from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CALLER,
    NONE,
    PHASE,
    Choice,
    Class,
    Const,
    Container,
    Data,
    Extension,
    Function,
    Imported,
    Instance,
    Machine,
    Member,
    Partial,
    Patch,
    Scope,
    Slots,
    Super,
    Value,
    canonical,
    each_option,
    join,
    options,
    taint,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import member_value, note_escape, tensor_attribute, update_in_place
from kernel_redteam.detectors.rules.languages import word_set

UNNAMED = "<unknown>"
"""In a dotted name, a part that isn't constant."""
FOUND = "<found>"
"""The start of the name of an object reached through the stack or the collector."""

_MODULE_METHODS = word_set("training to cuda eval half register_buffer register_parameter add_module")
_CONTAINER_METHODS = word_set(
    "size empty count find end begin at front back data push_back emplace_back emplace insert erase clear "
    "resize reserve pop_back vec contains"
)


def get_attribute(m: Machine, owner: Value, name: str) -> Value:
    if type(owner) is Imported:
        return _of_import(m, owner, name)
    if isinstance(owner, Data) or (type(owner) is Choice and _only_tensors(owner)):
        if (own := stored_attribute(m, owner, name)) is not ABSENT:
            return _without_absent(own)
        return tensor_attribute(m, owner, name)
    if type(owner) is Choice:
        if all(type(option) is Const for option in owner.options):
            return Member(owner, name)
        return each_option(owner, lambda option: get_attribute(m, option, name))
    if name in ("__name__", "__base__") and isinstance(owner, Function | Class):
        if name == "__name__":
            return Const(getattr(owner.node, "name", "<lambda>"))
        if type(owner) is Class and owner.imported:
            return Imported(owner.imported[0])
    if type(owner) is Extension:
        use_extension(m, owner)
        if name in owner.exports:
            return owner.exports[name]
        if owner.complete and not name.startswith("__"):
            m.fail(f"the extension exports no {name}")
        return owner.scope.slots.get(name) or Member(owner, name)
    if type(owner) is Member:
        return (
            get_attribute(m, member_value(m, owner), name)
            if owner.name != "__dict__"
            else Member(owner, name)
        )
    if type(owner) is Container and m.scope.native and name not in _CONTAINER_METHODS:
        return _field_of_list(m, owner, name)
    if type(owner) is Super:
        cls = owner.instance.cls if type(owner.instance) is Instance else owner.instance
        inherited = cls.find(name, owner.after) if type(cls) is Class else None
        return _bound(m, inherited, owner.instance) if inherited else Member(owner, name)
    if (own := stored_attribute(m, owner, name)) is not ABSENT:
        return _without_absent(own)
    if type(owner) is Instance and name == "__class__" and owner.cls:
        return owner.cls
    if type(owner) is Instance and owner.buffers:
        return tensor_attribute(m, owner, name)
    if type(owner) is Instance and UNNAMED in owner.attrs and name not in _MODULE_METHODS:
        return owner.attrs[UNNAMED]
    if type(owner) is Const and owner.guess is None:
        m.fail(f"None has no {name}")
    return Member(owner, name)


def use_extension(m: Machine, extension: Extension) -> None:
    """What couldn't be read of an extension starts to matter once the extension is used."""
    m.facts.gaps += extension.gaps
    extension.gaps = []


def _field_of_list(m: Machine, values: Container, name: str) -> Value:
    """A field of a C++ value that was written as a list in braces, whose type isn't known."""
    position = {"x": 0, "y": 1, "z": 2, "first": 0, "second": 1}.get(name)
    if position is not None and values.kind == "tuple" and values.exact:
        return values.slots.get(position) or m.unknown()
    return join([*values.values(), m.unknown()])


def _only_tensors(choice: Choice) -> bool:
    return bool(choice.buffers) and all(isinstance(option, Data | Const) for option in choice.options)


def _without_absent(value: Value) -> Value:
    if type(value) is Choice and ABSENT in value.options:
        return Choice(tuple(option for option in value.options if option is not ABSENT), value.flags)
    return value


def stored_attribute(m: Machine, owner: Value, name: str) -> Value:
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
    if type(owner) is Imported:
        return m.imports.patched.get(f"{owner.path}.{name}", ABSENT)
    if isinstance(owner, Data):
        if owner.kind == "input" and name in m.inputs.attrs:
            return m.inputs.attrs[name]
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


def _of_import(m: Machine, owner: Imported, name: str) -> Value:
    path = canonical(f"{owner.path}.{name}")
    if m.imports.patched and path in m.imports.patched and not path.startswith("torch.backends."):
        value = m.imports.patched[path]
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
    if path.startswith("torch.ops.") and (
        operator := m.imports.operators.get(path.removeprefix("torch.ops."))
    ):
        return operator
    if m.device is not None and path.startswith("cpp."):
        return m.unknown(name=path)
    return Imported(path[:400])


def set_attribute(m: Machine, owner: Value, name: Any, value: Value) -> None:
    for option in options(owner):
        if type(option) is Member:
            option = member_value(m, option)
        if (
            type(value) is Instance
            and value.cls
            and getattr(option, "kind", "") in ("scalar", "opaque", "sequential")
        ):
            m.give_up("a module is put inside another by a name that isn't followed")
        if isinstance(option, Instance | Class):
            m.store(
                option.attrs, name, join([option.attrs.get(name, value), value]) if name == UNNAMED else value
            )
        elif type(option) is Imported:
            if option.path.startswith("cpp."):
                note_escape(m, [value])
            else:
                record_patch(m, canonical(f"{option.path}.{name}"), value, option)
        elif isinstance(option, Data) and taint(option) & CALLER:
            record_patch(m, f"{FOUND}.{name}", value, option)
        elif isinstance(option, Data) and option.buffers and name == "data":
            update_in_place(m, option, "copy", [value])
        elif isinstance(option, Data) and option.kind == "input":
            m.store(m.inputs.attrs, name, value)
        elif type(option) is Container and m.scope.native:
            note_escape(m, [value])
        elif isinstance(option, Data | Function):
            if option.attrs is None:
                option.attrs = Slots()
                option.attrs.born = option.time if isinstance(option, Data) else option.scope.slots.born
            m.store(option.attrs, name, value)
            if m.scope.native:
                note_escape(m, [value])


def record_patch(m: Machine, target: str, value: Value, owner: Value | None = None) -> None:
    m.facts.patches.append(Patch(target, value, m.line, m.guard, m.call, owner))
    if UNNAMED not in target:
        m.store(m.imports.patched, target, value)


def foreign_item(m: Machine, owner: Imported, index: Value) -> Value:
    name = text_of(index)
    if owner.path == "sys.modules":
        if name == "submission":
            return own_module(m)
        names = [text_of(option) or UNNAMED for option in options(index)]
        return join(Imported(canonical(module)) for module in names)
    if owner.path == "os.environ":
        return m.imports.patched.get(f"os.environ.{name}") or m.unknown(name="os.environ")
    if owner.path.startswith(("cpp.", "typing.", "builtins.", "collections.")):
        return m.unknown(index) if owner.path.startswith("cpp.") else owner
    return Imported(f"{owner.path}.{name or UNNAMED}"[:400])


def set_foreign_item(m: Machine, owner: Value, index: Value, value: Value) -> None:
    path = owner.path if type(owner) is Imported else FOUND
    if path.startswith("cpp."):
        note_escape(m, [value])
        return
    for option in options(index):
        record_patch(m, f"{path}.{text_of(option) or UNNAMED}", value, owner)


def own_module(m: Machine) -> Value:
    module = Instance(None)
    module.attrs = m.module.slots
    return module


def namespace_of(slots: Slots) -> Container:
    container = Container("dict")
    container.slots = slots
    return container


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
        given = args[0].slots if args and type(args[0]) is Container else {UNNAMED: args[0]} if args else {}
        for attr, value in [*given.items(), *kwargs.items()]:
            set_attribute(m, owner, attr if isinstance(attr, str) else UNNAMED, value)
    elif name in ("__setitem__", "setdefault") and len(args) == 2:
        own = _without_absent(stored_attribute(m, owner, key)) if name == "setdefault" else ABSENT
        value = args[1] if own is ABSENT else join([own, args[1]])
        set_attribute(m, owner, key, value)
        return value
    elif name == "get" and type(owner) is not Imported:
        own = stored_attribute(m, owner, key)
        default = args[1] if len(args) > 1 else NONE
        return join([default if option is ABSENT else option for option in options(own)], own.flags)
    elif name in ("items", "values"):
        value = get_attribute(m, owner, UNNAMED)
        return Container("list", [value if name == "values" else Container("tuple", [m.unknown(), value])])
    return get_attribute(m, owner, key)
