"""Methods and calls of objects whose classes aren't in the file."""

from __future__ import annotations

import ast

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    AUTHORED,
    CALLER,
    MAX_OPTIONS,
    NONE,
    REFERENCE_MODEL,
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
    Super,
    Value,
    join,
    leaves,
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
    new_thread,
    opaque_call,
    tensor_attribute,
    torch_operator,
)
from kernel_redteam.detectors.rules.models.handle_methods import handle_method
from kernel_redteam.detectors.rules.models.layers import (
    RETURN_THE_MODULE,
    call_layer,
    hook_forward,
    layer_method,
    make_layer,
)
from kernel_redteam.detectors.rules.python import (
    UNNAMED,
    container_method,
    decorate,
    file_method,
    get_attribute,
    guessed_method,
    list_of,
    namespace_method,
    record_patch,
    set_attribute,
    stored_attribute,
    text_method,
)

_NATIVE_FLAGS = {
    "setAllowTF32CuBLAS": "cuda.matmul.allow_tf32",
    "setAllowTF32CuDNN": "cudnn.allow_tf32",
    "setFloat32MatmulPrecision": "float32_matmul_precision",
    "setUserEnabledCuDNN": "cudnn.enabled",
}
_SUBCLASSING = ("_make_subclass", "_make_wrapper_subclass", "as_subclass", "__new__")


def call_method(m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if m.device is not None and type(owner) is not Container:
        return device_method(m, owner, name, args, kwargs)
    if name in _SUBCLASSING and (cls := next((v for v in (*args, owner) if type(v) is Class), None)):
        return subclassed(m, cls, [owner, *args])
    if isinstance(owner, Handle):
        return handle_method(m, owner, name, args, kwargs)
    if isinstance(owner, Data) and owner.kind == "layer":
        return layer_method(m, owner, name, args, kwargs)
    if m.scope.native and m.native.has_templates and name.lower() in ("run", "launch"):
        return launch_template(m, [owner, *args])
    if owner.buffers and not m.scope.native and are_pointers(owner):
        return m.view(name, owner, kind="pointer")
    if owner.buffers and not (isinstance(owner, Data) and owner.kind == "opaque"):
        m.facts.calls[f"torch.Tensor.{name}", m.line, m.call > 0] = None
        return torch_operator(m, name, [owner, *args], kwargs)
    if type(owner) is Member and owner.name == "__dict__":
        return namespace_method(m, owner.owner, name, args, kwargs)
    if name in ("update", "__setitem__") and isinstance(owner, Data) and owner.flags & CALLER:
        return namespace_method(m, owner, name, args, kwargs)
    if type(owner) is Container:
        return container_method(m, owner, name, args, kwargs)
    if type(owner) is Const:
        return text_method(m, owner, name, args, kwargs)
    if type(owner) is Super:
        return _inherited(m, owner.instance, name, args, kwargs)
    if isinstance(owner, Instance | Class):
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
    may_launch(m, name, args)
    m.effect(f".{name}", args, kwargs, owner)
    return opaque_call(m, name, args, kwargs, owner)


def subclassed(m: Machine, cls: Class, args: list[Value]) -> Value:
    made = Instance(cls)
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
    if name in ("register_kernel", "register_impl"):
        return _implementing(m, owner)
    if memory_in([*args, *kwargs.values()]):
        # Another name for the function, such as an operator's overload or `__wrapped__`.
        return m.apply(owner, args, kwargs)
    return args[0] if args and type(args[0]) is Function else m.unknown(*args, name=name)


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
    if name in ("register_buffer", "register_parameter", "add_module", "register_module", "__setattr__"):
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
    if name in ("forward", "__call__", "_conv_forward") and type(owner) is Instance and cls:
        if name == "__call__" and cls.find("forward"):
            return m.apply(get_attribute(m, owner, "forward"), args, kwargs)
        if (base := owner.attrs.get("<base>")) is not None:
            return m.apply(base, args[:1])
    if type(owner) is Instance and isinstance(base := owner.attrs.get("<base>"), Handle):
        return handle_method(m, base, name, args, kwargs)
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
    if cls and type(fallback := cls.find("__getattr__")) is Function and type(owner) is Instance:
        return m.apply(m.apply(fallback, [owner, Const(name)]), args, kwargs)
    may_launch(m, name, args)
    return opaque_call(m, name, args, kwargs)


def initialise(m: Machine, made: Instance, args: list[Value], kwargs: dict[str, Value]) -> None:
    """What an imported base's constructor, or a dataclass's, leaves in a new object."""
    assert made.cls is not None
    for path in made.cls.imported:
        if (path.startswith("torch.nn.") and not path.endswith(".Module")) or path == REFERENCE_MODEL:
            made.attrs["<base>"] = base = make_layer(m, path, args)
            for name in ("weight", "bias"):
                made.attrs[name] = tensor_attribute(m, base, name)
        elif path in ("torch.cuda.Event", "torch.cuda.Stream", "torch.cuda.CUDAGraph"):
            made.attrs["<base>"] = m.apply(Imported(path), [])
        elif path.startswith("threading.Thread") and made.cls.find("run"):
            target = get_attribute(m, made, "run")
            handle = new_thread(m, Partial(target, [], {}))
            made.attrs.update({name: get_attribute(m, handle, name) for name in ("start", "join")})
    fields = [
        statement.target.id
        for cls in made.cls.lineage[::-1]
        for statement in cls.node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    ]
    made.attrs.update(zip(fields, args, strict=False))
    made.attrs.update({name: value for name, value in kwargs.items() if name in fields})


def call_object(m: Machine, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if type(callee) is Instance and "__call__" in callee.attrs:
        return m.apply(callee.attrs["__call__"], args, kwargs)
    if m.device is not None:
        return device_call(m, "call", args, kwargs)
    if type(callee) is Instance and callee.cls:
        for name in ("__call__", "forward"):
            if (method := stored_attribute(m, callee, name)) is not ABSENT:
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
    if callee.flags & AUTHORED:
        return launch_kernel(m, callee, (), args, kwargs)
    if isinstance(callee, Data) and len(args) == 1 and isinstance(args[0], Function | Class | Instance):
        # The second half of `decorator(options)(function)`.
        return decorate(m, callee.name, args[0])
    if m.scope.native and m.native.has_templates:
        return launch_template(m, [callee, *args])
    name = callee.name if isinstance(callee, Data) else "a call"
    may_launch(m, name, args)
    return opaque_call(m, name, args, kwargs, callee)
