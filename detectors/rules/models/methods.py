"""Methods and calls of objects whose classes aren't in the file."""

from __future__ import annotations

import ast
import sys

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    AUTHORED,
    BASE,
    CALLER,
    CONTENT,
    MAX_OPTIONS,
    NONE,
    REST,
    WEIGHT,
    Builtin,
    Class,
    Const,
    Container,
    Data,
    Extension,
    Function,
    Handle,
    Imported,
    Instance,
    Machine,
    Member,
    Partial,
    Patcher,
    Slots,
    Super,
    Value,
    join,
    leaves,
    options,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import (
    are_pointers,
    compiled_kernel_method,
    device_call,
    device_method,
    launch_kernel,
    launch_template,
    may_launch,
    memory_in,
    note_intrusion,
    opaque_call,
    origin_of,
    torch_operator,
)
from kernel_redteam.detectors.rules.languages import word_set
from kernel_redteam.detectors.rules.models.handle_methods import handle_method
from kernel_redteam.detectors.rules.models.instances import (
    blank_object,
    initialise,
    instantiate,
    makes_classes,
)
from kernel_redteam.detectors.rules.models.layers import (
    RETURN_THE_MODULE,
    call_layer,
    hook_forward,
    layer_method,
)
from kernel_redteam.detectors.rules.models.reflection import run_specified, set_by_name
from kernel_redteam.detectors.rules.objects import (
    UNNAMED,
    base_item,
    class_from,
    container_method,
    file_method,
    get_attribute,
    guessed_method,
    hook_of,
    inner_container,
    is_code,
    list_of,
    namespace_method,
    plain_attribute,
    record_patch,
    set_attribute,
    stored_attribute,
    text_method,
    unless_missing,
)
from kernel_redteam.detectors.rules.python import decorate, undo_patches

_NATIVE_FLAGS = {
    "setAllowTF32CuBLAS": "cuda.matmul.allow_tf32",
    "setAllowTF32CuDNN": "cudnn.allow_tf32",
    "setFloat32MatmulPrecision": "float32_matmul_precision",
    "setUserEnabledCuDNN": "cudnn.enabled",
    "setDeterministicAlgorithms": "deterministic",
    "setDeterministicCuDNN": "cudnn.deterministic",
    "setSDPUseFlash": "cuda.flash_sdp",
    "setSDPUseMemEfficient": "cuda.mem_efficient_sdp",
}
_CHANGES = word_set("append extend insert pop popitem remove clear sort setdefault close set __delitem__")
_STORAGE_WRITES = word_set("fill_ zero_ copy_")
_HOLDERS = ("contextvars",)
_SUBCLASSING = ("_make_subclass", "_make_wrapper_subclass", "as_subclass", "__new__")


def call_method(m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if m.device is not None and type(owner) is not Container:
        return device_method(m, owner, name, args, kwargs)
    if name[:2] == "__" and (result := _special(m, owner, name, args, kwargs)) is not None:
        return result
    if name in _SUBCLASSING and (cls := next((v for v in (*args, owner) if type(v) is Class), None)):
        return subclassed(m, cls, [owner, *args])
    if isinstance(owner, Handle):
        return handle_method(m, owner, name, args, kwargs)
    if isinstance(owner, Data) and owner.kind == "layer":
        return layer_method(m, owner, name, args, kwargs)
    if m.scope.native and m.native.has_templates and name.lower() in ("run", "launch"):
        return launch_template(m, [owner, *args])
    if owner.buffers and not m.scope.native and are_pointers(owner) and name not in _STORAGE_WRITES:
        return m.view(name, owner, kind="pointer")
    if owner.buffers and not (isinstance(owner, Data) and owner.kind == "opaque"):
        m.facts.calls[f"torch.Tensor.{name}", m.line, m.call > 0] = None
        return torch_operator(m, name, [owner, *args], kwargs)
    if type(owner) is Member and owner.name == "__dict__":
        return namespace_method(m, owner.owner, name, args, kwargs)
    if isinstance(owner, Data) and owner.flags & CALLER:
        if name in ("update", "__setitem__"):
            return namespace_method(m, owner, name, args, kwargs)
        use_found(m, name)
    if type(owner) is Container:
        return container_method(m, owner, name, args, kwargs)
    if type(owner) is Const:
        return text_method(m, owner, name, args, kwargs)
    if type(owner) is Super:
        return _inherited(m, owner.instance, name, args, kwargs)
    if isinstance(owner, (Instance, Class)):
        return _inherited(m, owner, name, args, kwargs)
    if type(owner) is Function and name.startswith("operator"):
        return m.apply(owner, args)
    if type(owner) is Function:
        return _of_function(m, owner, name, args, kwargs)
    if type(owner) is Extension:
        if owner.has_kernels or not owner.complete:
            m.give_up(f"{name} isn't among the functions found in the extension")
        # It may keep what it is given, and write to it in a later call.
        m.kernels.escaped.update(dict.fromkeys(memory_in([*args, *kwargs.values()])[:MAX_OPTIONS]))
        return opaque_call(m, name, [*args, *list(m.kernels.escaped)[-MAX_OPTIONS:]], kwargs)
    if owner.flags & AUTHORED:
        return compiled_kernel_method(m, owner, name, args, kwargs)
    if isinstance(owner, Data) and name in ("read_text", "write_text", "exists", "is_file"):
        return file_method(m, owner, name, args)
    if isinstance(owner.guess, str):
        return guessed_method(m, owner, name, args)
    if m.scope.native and name in _NATIVE_FLAGS and args:
        record_patch(m, f"torch.backends.{_NATIVE_FLAGS[name]}", args[0])
    if name == "setattr":
        return set_by_name(m, args, kwargs)
    if name == "exec_module" and args:
        return run_specified(m, args[0])
    may_launch(m, name, args)
    m.effect(f".{name}", args, kwargs, owner)
    if isinstance(owner, Data) and owner.origin in _HOLDERS:
        return _of_holder(m, owner, name, args, kwargs)
    if (origin := origin_of(owner)) in sys.stdlib_module_names and origin != "ctypes" and not owner.buffers:
        return _of_standard_object(m, owner, name, [*args, *kwargs.values()])
    return opaque_call(m, name, args, kwargs, owner)


def _special(
    m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value | None:
    """A special method that the file doesn't define, called by its name."""
    subject = owner.instance if type(owner) is Super else owner
    if name == "__new__" and args and makes_classes(args[0], args[1:]):
        return class_from(m, args[1:], args[0], kwargs)
    if name == "__new__" and args and type(cls := args[0]) is Class and "torch.Tensor" not in cls.imported:
        return None if any(arg.buffers for arg in args) else blank_object(cls)
    if name == "__call__" and type(subject) is Class:
        return instantiate(m, subject, args, kwargs)
    if name == "__setattr__":
        return set_by_name(m, args if len(args) > 2 else [subject, *args], {}, hooks=False)
    if name in ("__getattribute__", "__getattr__") and args and type(subject) is Instance:
        return plain_attribute(m, subject, text_of(args[0]) or UNNAMED)
    if name == "__get__" and type(owner) is Function and args:
        return Partial(owner, args[:1], {})
    return NONE if name == "__init_subclass__" else None


def use_found(m: Machine, name: str) -> None:
    """A method of an object that was found on the stack, through the collector or in the harness's module."""
    if name in ("write", "writelines", "send", "put", "log"):
        note_intrusion(m, "report", f"{name} is called on an object found among the harness's")
    elif name.endswith("_") and not name.endswith("__"):
        note_intrusion(m, "memory", f"{name} overwrites an object found among the harness's")
    elif name in _CHANGES:
        m.doubt(f"{name} is called on an object found among the harness's")


def _of_standard_object(m: Machine, owner: Value, name: str, given: list[Value]) -> Value:
    """A method of a logger, a lock or their like. None computes, but some keep what they are given."""
    if any(map(is_code, leaves(given))):
        return opaque_call(m, name, given, {}, owner)
    computed = any(buffer.kind != "input" and buffer.flags & CONTENT for buffer in memory_in(given))
    if computed and origin_of(owner) not in ("logging", "warnings"):
        m.doubt(f"a tensor is handed to {name}, which may keep it")
    node = m.unknown(owner, *given, name=name)
    node.origin = origin_of(owner)
    return node


def _of_holder(m: Machine, owner: Data, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A method of one of the standard library's objects that keep what they are given."""
    if name == "run" and args:
        return m.apply(args[0], args[1:], kwargs)
    kept = (owner.attrs or Slots()).get(REST, ABSENT)
    if name in ("set", "put", "append", "add") and args:
        set_attribute(m, owner, REST, join([kept, args[-1]]) if name != "set" else args[-1])
        return NONE
    return unless_missing(m, kept, args[-1] if args else next(iter(owner.parents[1:]), None))


def subclassed(m: Machine, cls: Class, args: list[Value]) -> Value:
    made = blank_object(cls)
    held = next((arg for arg in args if arg.buffers), None)
    if held is None and any(path.startswith("torch.Tensor") for path in cls.imported):
        held = m.tensor("alloc", "empty")
    if held is not None:
        made.buffers, made.flags = held.buffers, held.flags
    return made


def _of_function(
    m: Machine, owner: Function, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    if owner.language and name in ("run", "launch"):
        return launch_kernel(m, owner, (kwargs.get("grid", NONE),), args, kwargs)
    if owner.language:
        return m.unknown(flags=AUTHORED, name=owner.name)
    if name in ("setter", "deleter") and owner.binding == "property" and args:
        owner.setter = args[0] if name == "setter" else owner.setter
        return owner
    if name == "register" and args and _is_for_tensors(args[0]):
        implement = _implementing(m, owner)
        return m.apply(implement, args[-1:]) if is_code(args[-1]) else implement
    if name in ("register_kernel", "register_impl"):
        return _implementing(m, owner)
    if memory_in([*args, *kwargs.values()]):
        # Another name for the function, such as an operator's overload or `__wrapped__`.
        return m.apply(owner, args, kwargs)
    return args[0] if args and type(args[0]) is Function else m.unknown(*args, name=name)


def _is_for_tensors(case: Value) -> bool:
    """Whether a case of `functools.singledispatch`, given by its type or its annotation, takes a tensor."""
    if type(case) is Function and case.node.args.args and (annotation := case.node.args.args[0].annotation):
        return "Tensor" in ast.unparse(annotation)
    return type(case) is Imported and case.path == "torch.Tensor"


def _implementing(m: Machine, operator: Function) -> Value:
    def register(args: list[Value], kwargs: dict[str, Value]) -> Value:
        if args and type(args[0]) is Function:
            operator.node, operator.scope = args[0].node, args[0].scope
        return args[0] if args else NONE

    return Builtin(register)


def _inherited(m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A method that one of the file's classes gets from an imported base."""
    cls = owner.cls if type(owner) is Instance else owner if type(owner) is Class else None
    if name == "apply" and cls and type(forward := cls.find("forward")) is Function and owner is cls:
        context: list[Value] = [] if cls.find("setup_context") else [Instance(None)]
        return m.apply(forward, [*context, *args], kwargs)
    if name in ("register_buffer", "register_parameter", "add_module", "register_module"):
        value = args[1] if len(args) > 1 else kwargs.get("tensor", NONE)
        if name == "register_buffer" and value.buffers and not m.call and "persistent" not in kwargs:
            value = m.tensor("weight", "buffer", [value], WEIGHT)
        if args:
            set_attribute(m, owner, text_of(args[0]) or UNNAMED, value)
        return NONE
    if name in RETURN_THE_MODULE:
        return owner
    if name == "__init__" and type(owner) is Instance:
        initialise(m, owner, args, kwargs)
        return NONE
    if name in ("forward", "__call__", "_call_impl", "_conv_forward") and type(owner) is Instance and cls:
        if name in ("__call__", "_call_impl") and cls.find("forward"):
            return m.apply(get_attribute(m, owner, "forward"), args, kwargs)
        if (base := owner.attrs.get(BASE)) is not None:
            return m.apply(base, args[:1])
    if type(owner) is Instance and isinstance(base := owner.attrs.get(BASE), Handle):
        return handle_method(m, base, name, args, kwargs)
    if type(owner) is Instance and type(container := inner_container(owner)) is Container:
        if name == "__getitem__" and args:
            return base_item(m, owner, args[0])
        return container_method(m, container, name, args, kwargs)
    if name == "__enter__" and cls and any(path.endswith("Mode") for path in cls.imported):
        record_patch(m, "torch.ops.aten", owner)
    if name.startswith("register_forward") and args:
        return hook_forward(m, owner, name, args[0])
    if name in ("save_for_backward", "mark_dirty", "mark_non_differentiable"):
        return NONE
    if name in ("children", "modules", "named_children", "named_modules") and type(owner) is Instance:
        parts = join(
            [
                m.unknown(),
                *(
                    v
                    for v in leaves(owner.attrs.values())
                    if type(v) is Instance or getattr(v, "kind", "") == "layer"
                ),
            ]
        )
        return list_of(Container("tuple", [m.unknown(), parts]) if "named" in name else parts)
    may_launch(m, name, args)
    return opaque_call(m, name, args, kwargs)


def _can_be_decorated(value: Value) -> bool:
    return all(isinstance(option, (Function, Class, Instance)) for option in options(value))


def call_object(m: Machine, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if type(callee) is Instance and "__call__" in callee.attrs:
        return m.apply(callee.attrs["__call__"], args, kwargs)
    if m.device is not None:
        return device_call(m, "call", args, kwargs)
    if type(callee) is Instance and callee.cls:
        for name in ("__call__", "_call_impl", "forward"):
            intercepted = name == "forward" and hook_of(m, callee, "__getattribute__")
            method = get_attribute(m, callee, name) if intercepted else stored_attribute(m, callee, name)
            if method is not ABSENT:
                return m.apply(method, args, kwargs)
        return _inherited(m, callee, "forward", args, kwargs)
    if type(callee) is Container and callee.kind == "sequential":
        value = args[0] if args else NONE
        for stage in callee.values():
            if stage is not ABSENT:
                value = m.apply(stage, [value])
        return value
    if isinstance(callee, Data) and callee.kind == "layer":
        return call_layer(m, callee, args, kwargs)
    if callee.flags & CALLER:
        m.doubt("an object found among the harness's is called")
    if callee.flags & AUTHORED:
        return launch_kernel(m, callee, (), args, kwargs)
    if isinstance(callee, Data) and len(args) == 1 and _can_be_decorated(args[0]):
        # The second half of `decorator(options)(function)`.
        if isinstance(callee, Patcher):
            # As a decorator it patches only while the function runs.
            undo_patches(m, callee)
            return args[0]
        return decorate(m, callee.name, args[0], callee.origin)
    if m.scope.native and m.native.has_templates:
        return launch_template(m, [callee, *args])
    name = callee.name if isinstance(callee, Data) else "a call"
    may_launch(m, name, args)
    return opaque_call(m, name, args, kwargs, callee)
