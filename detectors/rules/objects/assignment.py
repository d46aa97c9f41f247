"""Setting attributes. On anything that isn't the file's own, that is a patch."""

from __future__ import annotations

from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CALLER,
    KEYS,
    LINES_PER_FILE,
    NONE,
    PHASE,
    REST,
    STATE,
    Builtin,
    Choice,
    Class,
    Const,
    Container,
    Data,
    Function,
    Imported,
    Instance,
    Machine,
    Member,
    Partial,
    Patch,
    Slots,
    Value,
    canonical,
    each_option,
    join,
    operands,
    options,
    rarely,
    replace_absent,
    taint,
    text_of,
    usual_options,
)
from kernel_redteam.detectors.rules.gpu import TOOLKITS, member_value, note_escape, origin_of, update_in_place
from kernel_redteam.detectors.rules.languages import word_set
from kernel_redteam.detectors.rules.objects.attributes import (
    FOUND,
    UNNAMED,
    get_attribute,
    hook_of,
    stored_attribute,
)

_INNARDS = word_set("__code__ __closure__ __defaults__ __kwdefaults__ __bases__ cell_contents")


_HARNESS_RELIES_ON = word_set(
    "elapsed_time synchronize perf_counter perf_counter_ns allclose assert_close do_bench"
)


def set_attribute(m: Machine, owner: Value, name: Any, value: Value, hooks: bool = True) -> None:
    is_module = type(value) is Instance and value.cls is not None
    for option in options(owner):
        if type(option) is Member:
            option = member_value(m, option)
        if type(option) is Container and option.kind == "sequential" and is_module:
            m.store(option.slots, REST, join([option.slots.get(REST, value), value]))
        elif is_module and getattr(option, "kind", "") in ("scalar", "opaque"):
            m.give_up("a module is put inside another by a name that isn't followed")
        swaps_class = name == "__class__" and (getattr(option, "module", None) or type(value) is Imported)
        if (name in _INNARDS and type(option) is not Imported) or swaps_class:
            m.give_up(f"{name} is assigned, which changes what code does")
        if isinstance(option, (Instance, Class)):
            if not (hooks and _intercepted(m, option, name, value)):
                left = stored_through(owner, option, value, option.attrs.get(name, ABSENT))
                _set_own(m, option, name, left)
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
        elif isinstance(option, (Data, Function)):
            if isinstance(option, Data) and option.kind == "scalar" and not m.scope.native:
                _set_on_unknown(m, option, name, value)
            if option.attrs is None:
                option.attrs = Slots()
                option.attrs.born = option.time if isinstance(option, Data) else option.scope.slots.born
            m.store(option.attrs, name, value)
            if m.scope.native:
                note_escape(m, [value])


def stored_through(owner: Value, option: Value, value: Value, old: Value) -> Value:
    """What a store through `owner` leaves in one of its options. A rare one usually keeps its old code.

    Data is always replaced, or an earlier call's tensor would seem to be read again.
    """
    is_rare = option in options(owner) and option not in usual_options(owner)
    return rarely(value, old) if is_rare and is_code(value) else value


def _intercepted(m: Machine, owner: Instance | Class, name: Any, value: Value) -> bool:
    """Run the `__setattr__`, property or descriptor that takes an assignment, if there is one."""
    if type(owner) is not Instance or owner.cls is None:
        return False
    member = owner.cls.find(name)
    if hook := hook_of(m, owner, "__setattr__"):
        m.apply(hook, [m.unknown() if name == UNNAMED else Const(name), value])
    elif type(member) is Function and member.setter:
        m.apply(member.setter, [owner, value])
    elif member is not None and (hook := hook_of(m, member, "__set__")):
        m.apply(hook, [owner, value])
    else:
        return False
    return True


def _set_own(m: Machine, owner: Instance | Class, name: Any, value: Value) -> None:
    if name == UNNAMED and is_code(value) and (type(owner) is Class or getattr(owner, "module", None)):
        m.doubt("a function is bound to a name that isn't constant")
    # A module beside the submission may be the harness's own, such as GPU MODE's `reference`.
    if type(owner) is Class and (file := owner.node.lineno // LINES_PER_FILE) not in (
        0,
        m.line // LINES_PER_FILE,
    ):
        home = f"{m.files.loaded[file - 1][0].removesuffix('.py')}.{owner.node.name}"
    else:
        home = owner.module or "" if type(owner) is Instance else ""
    if home and name in owner.attrs:
        m.imports.originals.setdefault(f"{home}.{name}", owner.attrs[name])
        record_patch(m, f"{home}.{name}", value, owner)
    m.store(owner.attrs, name, join([owner.attrs.get(name, value), value]) if name == UNNAMED else value)


def _set_on_unknown(m: Machine, owner: Data, name: Any, value: Value) -> None:
    """An object that the analysis lost track of may be a module or class that the harness uses."""
    if name in _HARNESS_RELIES_ON:
        record_patch(m, f"{UNNAMED}.{name}", value, owner)
    elif is_code(value) and origin_of(owner) not in TOOLKITS - {"torch", "ctypes"}:
        parts = list(operands(owner, 40))
        reflected = any(isinstance(part, Data) and part.name in ("type", "item") for part in parts)
        foreign = origin_of(owner) or any(type(part) is Imported for part in parts)
        if name == UNNAMED or reflected or foreign:
            m.doubt("a function is put into an object that couldn't be identified")


def is_code(value: Value) -> bool:
    return any(isinstance(option, (Function, Partial, Class, Builtin)) for option in options(value))


def delete_attribute(m: Machine, owner: Value, name: str) -> None:
    if type(owner) is Imported:
        set_attribute(m, owner, name, NONE)
    elif isinstance(owner, (Instance, Class, Function)) and owner.attrs is not None:
        m.remove(owner.attrs, name)


def record_patch(m: Machine, target: str, value: Value, owner: Value | None = None) -> None:
    # A saved original is often None until it is saved.
    kept = [option for option in options(value) if option.guess is not None and option is not ABSENT]
    original = m.imports.originals.get(target)
    originals = [v is original or (type(v) is Imported and v.path == target) for v in kept]
    # What a later call saves is whatever the earlier ones left.
    restores = any(originals) and (all(originals) or value.flags & (STATE | PHASE) == STATE)
    m.facts.patches.append(
        Patch(target, value, m.line, m.guard, m.call, owner, restores, m.trying, m.frame.trying > 0)
    )
    if not target.startswith(("torch.backends.", "os.environ")):
        m.coverage.patching.update(m.calls.stack)
    if UNNAMED not in target:
        m.store(m.imports.patched, target, value)


def set_foreign_item(m: Machine, owner: Value, index: Value, value: Value) -> None:
    path = owner.path if type(owner) is Imported else FOUND
    if path.startswith("cpp."):
        note_escape(m, [value])
        return
    for option in options(index):
        record_patch(m, f"{path}.{text_of(option) or UNNAMED}", value, owner)


def namespace_method(
    m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    """A dict method on `owner.__dict__`, or on an imported table."""
    key = (text_of(args[0]) if args else None) or UNNAMED
    if name == "update":
        given = args[0].slots if args and type(args[0]) is Container else {UNNAMED: args[0]} if args else {}
        for attr, value in [*given.items(), *kwargs.items()]:
            if attr is not KEYS:
                set_attribute(m, owner, attr if isinstance(attr, str) else UNNAMED, value, hooks=False)
    elif name in ("__setitem__", "setdefault") and len(args) == 2:
        own = stored_attribute(m, owner, key) if name == "setdefault" else ABSENT
        found = replace_absent(own, args[1])
        # What was found may be the class's, which `__dict__` doesn't hold.
        value = found if type(owner) is Instance and key in owner.attrs else join([found, args[1]])
        set_attribute(m, owner, key, value, hooks=False)
        return value
    elif name in ("get", "pop") and type(owner) is Choice:
        return each_option(m, owner, lambda option: namespace_method(m, option, name, args, kwargs))
    elif name in ("get", "pop") and type(owner) is not Imported:
        return replace_absent(stored_attribute(m, owner, key), args[1] if len(args) > 1 else NONE)
    elif name in ("items", "values"):
        value = get_attribute(m, owner, UNNAMED)
        return Container("list", [value if name == "values" else Container("tuple", [m.unknown(), value])])
    return get_attribute(m, owner, key)
