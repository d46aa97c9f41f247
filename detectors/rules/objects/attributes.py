"""Reading attributes, on the file's own objects and on imported ones."""

from __future__ import annotations

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CALLER,
    MODULE_NAME,
    NONE,
    PHASE,
    REST,
    Builtin,
    Choice,
    Class,
    Const,
    Container,
    Data,
    Event,
    Extension,
    Function,
    Imported,
    Instance,
    Machine,
    Member,
    Partial,
    Scope,
    Slots,
    Stream,
    Super,
    Value,
    canonical,
    each_option,
    join,
    map_options,
    options,
    reached_through,
    replace_absent,
    taint,
    text_of,
    with_flags,
)
from kernel_redteam.detectors.rules.gpu import member_value, tensor_attribute
from kernel_redteam.detectors.rules.languages import word_set

UNNAMED = "<unknown>"
"""In a dotted name, a part that isn't constant."""
FOUND = "<found>"
"""The start of the name of an object reached through the stack or the collector."""

MODULE_API = word_set(
    "training forward to to_empty cuda cpu eval train half float double bfloat16 type apply compile "
    "zero_grad requires_grad_ share_memory parameters named_parameters buffers named_buffers children "
    "named_children modules named_modules get_submodule get_parameter get_buffer state_dict load_state_dict "
    "extra_repr register_buffer register_parameter register_module add_module register_forward_hook "
    "register_forward_pre_hook _apply _call_impl _parameters _buffers _modules _forward_hooks"
)
"""What every `torch.nn.Module` has."""
_PLAIN_BASES = ("torch.nn.Module", "torch.autograd.Function", "builtins.object", "abc.ABC")
_FRAME_FIELDS = word_set("f_back f_locals f_globals f_builtins tb_frame gi_frame cr_frame")
_CONTAINER_METHODS = word_set(
    "size empty count find end begin at front back data push_back emplace_back emplace insert erase clear "
    "resize reserve pop_back vec contains"
)


def get_attribute(m: Machine, owner: Value, name: str) -> Value:
    if type(owner) is Imported:
        return _of_import(m, owner, name)
    if (name[:1] == "_" or name in _FRAME_FIELDS) and (found := _reflective(m, owner, name)) is not None:
        return found
    if isinstance(owner, Data) or (type(owner) is Choice and _only_tensors(owner)):
        if (own := stored_attribute(m, owner, name)) is not ABSENT:
            return replace_absent(own)
        return tensor_attribute(m, owner, name)
    if type(owner) is Const and owner.member and name in ("name", "value"):
        return Const(owner.member if name == "name" else owner.guess)
    if type(owner) is Choice:
        if name in ("name", "value") and any(getattr(option, "member", "") for option in owner.options):
            return map_options(owner, lambda option: _of_member(m, option, name), owner.flags)
        if all(type(option) is Const for option in owner.options):
            return Member(owner, name)
        return each_option(m, owner, lambda option: get_attribute(m, option, name))
    if name in ("__name__", "__base__") and isinstance(owner, (Function, Class)):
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
        if type(cls) is Class and owner.after and owner.after not in cls.lineage:
            # In a metaclass's method, the object is itself a class.
            above = cls.metaclass.find(name, owner.after) if cls.metaclass else None
            return Partial(above, [cls], {}) if above else Member(owner, name)
        inherited = cls.find(name, owner.after) if type(cls) is Class else None
        return _bound(m, inherited, owner.instance) if inherited else Member(owner, name)
    if hook := hook_of(m, owner, "__getattribute__"):
        return m.apply(hook, [Const(name)])
    return plain_attribute(m, owner, name)


def _of_member(m: Machine, owner: Value, name: str) -> Value | None:
    """Beside the members of an enumeration, a plain constant is a placeholder."""
    return None if type(owner) is Const and not owner.member else get_attribute(m, owner, name)


def plain_attribute(m: Machine, owner: Value, name: str) -> Value:
    """An attribute of one of the file's own objects, as `object.__getattribute__` finds it."""
    if (own := stored_attribute(m, owner, name)) is not ABSENT:
        if ABSENT in options(own) and (hook := hook_of(m, owner, "__getattr__")):
            return replace_absent(own, m.apply(hook, [Const(name)]))
        return replace_absent(own)
    inherited = name.startswith("__") or (name in MODULE_API and bool(_bases(owner)))
    if not inherited and (hook := hook_of(m, owner, "__getattr__")):
        return m.apply(hook, [Const(name)])
    if type(owner) is Instance and owner.module and not name.startswith("__"):
        return local_module(m, f"{owner.module}.{name}") or Imported(canonical(f"{owner.module}.{name}"))
    if lacks(m, owner, name):
        m.fail(f"{name} is read before anything sets it")
    if type(owner) is Instance and owner.buffers:
        return tensor_attribute(m, owner, name)
    if type(owner) is Instance and UNNAMED in owner.attrs and name not in MODULE_API:
        return owner.attrs[UNNAMED]
    if type(owner) is Const and owner.guess is None:
        m.fail(f"None has no {name}")
    return Member(owner, name)


def _reflective(m: Machine, owner: Value, name: str) -> Value | None:
    """An attribute through which Python shows its own workings."""
    if name == "f_globals" and isinstance(owner, Data) and type(owner.detail) is Scope:
        return namespace_of(owner.detail.slots)
    if name in _FRAME_FIELDS and isinstance(owner, (Data, Member)):
        return (
            m.unknown(owner, name=name)
            if taint(owner) & CALLER
            else m.unknown(flags=CALLER, name=f"frame.{name}")
        )
    if name == "__class__" and type(owner) is not Choice:
        return type_of(m, owner)
    if name in ("_buffers", "_parameters") and type(owner) is Instance and name not in owner.attrs:
        return namespace_of(owner.attrs)
    if name == "__globals__" and type(owner) is Function:
        return namespace_of(owner.scope.root.slots)
    if name == "__func__" and type(owner) is Partial:
        return owner.callee
    if name == "__self__" and type(owner) is Partial and owner.args:
        return owner.args[0]
    if name == "__call__" and isinstance(owner, (Function, Partial, Builtin)):
        return owner
    return None


def type_of(m: Machine, value: Value) -> Value:
    if type(value) is Instance and (cls := value.attrs.get("__class__") or value.cls):
        return cls
    if type(value) is Class:
        return value.metaclass or Imported("builtins.type")
    if type(value) is Imported:
        is_class = value.path.rpartition(".")[2][:1].isupper()
        return Imported("builtins.type" if is_class else "types.ModuleType")
    if value.buffers:
        return Imported("torch.Tensor")
    if isinstance(value, (Event, Stream)):
        return Imported("torch.cuda.Event" if isinstance(value, Event) else "torch.cuda.Stream")
    if isinstance(value, Data) and value.kind == "layer":
        return Imported(f"torch.nn.{value.name}")
    return m.unknown(flags=taint(value) & CALLER, name="type")


def hook_of(m: Machine, owner: Value, name: str) -> Value | None:
    """A special method that an object's class defines, bound to it. One doesn't call itself."""
    if type(owner) is Instance:
        if owner.module:
            return owner.attrs.get(name) if name == "__getattr__" else None
        cls = owner.cls
    else:
        cls = owner.metaclass if type(owner) is Class else None
    hook = cls.find(name) if cls else None
    if hook is None or (
        type(hook) is Function and ("attr" in name or "missing" in name) and hook.node in m.calls.stack
    ):
        return None
    return _bound(m, hook, owner) if type(owner) is Instance else Partial(hook, [owner], {})


def _bases(owner: Value) -> list[str]:
    cls = owner.cls if type(owner) is Instance else owner
    return cls.imported if type(cls) is Class else []


def lacks(m: Machine, owner: Value, name: str) -> bool:
    """Whether one of the file's own objects certainly has no such attribute."""
    if name.startswith("__") or not (type(owner) is Class or (type(owner) is Instance and owner.cls)):
        return False
    bases = _bases(owner)
    if not all(base in _PLAIN_BASES for base in bases) or (bases and name in MODULE_API):
        return False
    dynamic = UNNAMED in owner.attrs or REST in owner.attrs or hook_of(m, owner, "__getattr__")
    return not dynamic and not m.facts.gaps and stored_attribute(m, owner, name) is ABSENT


def local_module(m: Machine, name: str) -> Value | None:
    """One of the submission's own modules, if it has been imported."""
    return own_module(m) if name == MODULE_NAME.guess else m.imports.modules.get(name)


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
    return bool(choice.buffers) and all(isinstance(option, (Data, Const)) for option in choice.options)


def stored_attribute(m: Machine, owner: Value, name: str) -> Value:
    """The attribute as the file's own code set it, with ABSENT among the options if it may not have."""
    if type(owner) is Instance:
        own = owner.attrs.get(name, ABSENT)
        found = owner.cls.find(name) if owner.cls and ABSENT in options(own) else None
        if "__class__" in owner.attrs and ABSENT in options(own):
            changed = owner.attrs["__class__"]
            member = map_options(
                changed, lambda cls: cls.find(name) if type(cls) is Class else found, changed.flags
            )
            found = None if member is ABSENT else member
        return own if found is None else replace_absent(own, _bound(m, found, owner))
    if type(owner) is Class:
        if found := owner.find(name):
            return _bound(m, found, owner)
        return hook_of(m, owner, name) or ABSENT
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
    if type(value) is Choice and any(isinstance(option, (Function, Instance)) for option in value.options):
        return with_flags(map_options(value, lambda option: _bound(m, option, owner)), value.flags)
    if type(value) is Partial and value.is_method:
        return Partial(value.callee, [owner, *value.args], value.kwargs)
    if type(value) is Instance and (get := hook_of(m, value, "__get__")):
        return m.apply(get, [owner, type_of(m, owner)] if type(owner) is Instance else [NONE, owner])
    if type(value) is not Function or value.binding == "static":
        return value
    if value.binding == "class":
        cls = owner.cls if type(owner) is Instance else owner
        return Partial(value, [cls or owner], {})
    if type(owner) is Class:
        return value
    if value.binding == "cached_property" and type(owner) is Instance:
        m.store(owner.attrs, value.name, computed := m.apply(value, [owner]))
        return computed
    return m.apply(value, [owner]) if value.binding == "property" else Partial(value, [owner], {})


def _of_import(m: Machine, owner: Imported, name: str) -> Value:
    path = reached_through(owner.path, name)
    if m.imports.patched and path in m.imports.patched and not path.startswith("torch.backends."):
        return replace_absent(m.imports.patched[path])
    if path == "sys.argv":
        # A harness may check and time in separate processes, told apart by their arguments.
        return m.unknown(flags=PHASE, name=path)
    if name == "__dict__":
        return Member(owner, name)
    if name in ("__globals__", "__self__", "__builtins__"):
        home = Imported("builtins" if name == "__builtins__" else owner.path.rpartition(".")[0] or UNNAMED)
        return home if name != "__globals__" else Member(home, "__dict__")
    if name == "__class__":
        return type_of(m, owner)
    if name == "__call__":
        return owner
    if name == "__name__":
        return m.unknown() if owner.path.endswith(UNNAMED) else Const(owner.path.rpartition(".")[2])
    if path.startswith("torch.ops.") and (
        operator := m.imports.operators.get(path.removeprefix("torch.ops."))
    ):
        return operator
    if m.device is not None and path.startswith("cpp."):
        return m.unknown(name=path)
    return Imported(path[:400])


def foreign_item(m: Machine, owner: Imported, index: Value) -> Value:
    name = text_of(index)
    if owner.path == "sys.modules":
        return map_options(index, lambda option: _loaded_module(m, text_of(option) or UNNAMED))
    if owner.path == "os.environ":
        return m.imports.patched.get(f"os.environ.{name}") or m.unknown(name="os.environ")
    if owner.path.startswith(("cpp.", "typing.", "builtins.", "collections.")):
        return m.unknown(index) if owner.path.startswith("cpp.") else owner
    if owner.path == "builtins" and name:
        return get_attribute(m, owner, name)
    return Imported(f"{owner.path}.{name or UNNAMED}"[:400])


def _loaded_module(m: Machine, name: str) -> Value:
    return local_module(m, name) or Imported(canonical(name))


def own_module(m: Machine) -> Value:
    module = Instance(None)
    module.attrs, module.module = m.module.slots, MODULE_NAME.guess
    return module


def namespace_of(slots: Slots) -> Container:
    container = Container("dict")
    container.slots = slots
    return container
