"""Methods and calls of objects whose classes aren't in the file."""

from __future__ import annotations

import ast

from kernel_redteam.detectors._rules._analysis import (
    _container_methods,
    _containers,
    _definitions,
    _device,
    _launches,
    _layers,
    _library,
    _objects,
    _runtime,
    _sources,
    _tensors,
    _text,
)
from kernel_redteam.detectors._rules._analysis._choices import join, leaves
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._refs import REFERENCE_MODEL
from kernel_redteam.detectors._rules._analysis._values import (
    ABSENT,
    AUTHORED,
    CALLER,
    CONTENT,
    MAX_OPTIONS,
    NONE,
    SPREAD,
    WEIGHT,
    Bag,
    Builtin,
    Class,
    Const,
    Data,
    Extension,
    Function,
    Instance,
    Member,
    Partial,
    Ref,
    Super,
    Value,
    taint,
    text_of,
)

_NATIVE_FLAGS = {
    "setAllowTF32CuBLAS": "cuda.matmul.allow_tf32",
    "setAllowTF32CuDNN": "cudnn.allow_tf32",
    "setFloat32MatmulPrecision": "float32_matmul_precision",
    "setUserEnabledCuDNN": "cudnn.enabled",
}
_SUBCLASSING = ("_make_subclass", "_make_wrapper_subclass", "as_subclass", "__new__")


def call(m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if m.device is not None and type(owner) is not Bag:
        return _device.method(m, owner, name, args, kwargs)
    if name in _SUBCLASSING and (cls := next((v for v in (*args, owner) if type(v) is Class), None)):
        return subclassed(m, cls, [owner, *args])
    if type(owner) is Data and owner.kind == "handle":
        return _runtime.method(m, owner, name, args, kwargs)
    if type(owner) is Data and owner.kind == "layer":
        return _layers.method(m, owner, name, args, kwargs)
    if m.scope.native and m.template_kernels and name.lower() in ("run", "launch"):
        return _launches.of_template(m, [owner, *args])
    if owner.buffers and not m.scope.native and _tensors.are_pointers(owner):
        return m.view(name, owner, kind="pointer")
    if owner.buffers and not (type(owner) is Data and owner.kind == "opaque"):
        return _library.operator(m, name, [owner, *args], kwargs)
    if type(owner) is Member and owner.name == "__dict__":
        return _objects.namespace_method(m, owner.owner, name, args, kwargs)
    if name in ("update", "__setitem__") and type(owner) is Data and owner.flags & CALLER:
        return _objects.namespace_method(m, owner, name, args, kwargs)
    if type(owner) is Bag:
        return _container_methods.method(m, owner, name, args, kwargs)
    if type(owner) is Const:
        return _text.method(m, owner, name, args, kwargs)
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
            m.lose(f"{name} isn't among the functions found in the extension")
        # It may keep what it is given, and write to it in a later call.
        m.escaped.update(dict.fromkeys(_tensors.memory_in([*args, *kwargs.values()])[:MAX_OPTIONS]))
        return opaque(m, name, [*args, *list(m.escaped)[-MAX_OPTIONS:]], kwargs)
    if owner.flags & AUTHORED:
        return _launches.through(m, owner, name, args, kwargs)
    if type(owner) is Data and name in ("read_text", "write_text", "exists", "is_file"):
        return _sources.file_method(m, owner, name, args)
    if isinstance(owner.guess, str):
        return _text.guessed_method(m, owner, name, args)
    if m.scope.native and name in _NATIVE_FLAGS and args:
        _objects.patch(m, f"torch.backends.{_NATIVE_FLAGS[name]}", args[0])
    _may_launch(m, name, args)
    m.effect(f".{name}", args, kwargs, owner)
    return opaque(m, name, args, kwargs, owner)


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
    if owner.dialect and name in ("run", "launch"):
        return _launches.launch(m, owner, (kwargs.get("grid", NONE),), args, kwargs)
    if owner.dialect:
        return m.unknown(flags=AUTHORED, name=owner.name)
    if name in ("register_kernel", "register_impl"):
        return _implementing(m, owner)
    if _tensors.memory_in([*args, *kwargs.values()]):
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
            _objects.set_attribute(m, owner, text_of(args[0]) or _objects.UNNAMED, value)
        return NONE
    if name in _layers.RETURN_THE_MODULE:
        return owner
    if name == "__init__" and type(owner) is Instance:
        initialise(m, owner, args, kwargs)
        return NONE
    if name in ("forward", "__call__", "_conv_forward") and type(owner) is Instance and cls:
        if name == "__call__" and cls.find("forward"):
            return m.apply(_objects.attribute(m, owner, "forward"), args, kwargs)
        if (base := owner.attrs.get("<base>")) is not None:
            return m.apply(base, args[:1])
    if type(owner) is Instance and type(base := owner.attrs.get("<base>")) is Data and base.kind == "handle":
        return _runtime.method(m, base, name, args, kwargs)
    if name.startswith("register_forward") and args:
        return _layers.hook_forward(m, owner, name, args[0])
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
        return _containers.many(Bag("tuple", [m.unknown(), parts]) if "named" in name else parts)
    if cls and type(fallback := cls.find("__getattr__")) is Function and type(owner) is Instance:
        return m.apply(m.apply(fallback, [owner, Const(name)]), args, kwargs)
    _may_launch(m, name, args)
    return opaque(m, name, args, kwargs)


def initialise(m: Machine, made: Instance, args: list[Value], kwargs: dict[str, Value]) -> None:
    """What an imported base's constructor, or a dataclass's, leaves in a new object."""
    assert made.cls is not None
    for path in made.cls.imported:
        if (path.startswith("torch.nn.") and not path.endswith(".Module")) or path == REFERENCE_MODEL:
            made.attrs["<base>"] = base = _layers.layer(m, path, args)
            for name in ("weight", "bias"):
                made.attrs[name] = _tensors.attribute(m, base, name)
        elif path in ("torch.cuda.Event", "torch.cuda.Stream", "torch.cuda.CUDAGraph"):
            made.attrs["<base>"] = m.apply(Ref(path), [])
        elif path.startswith("threading.Thread") and made.cls.find("run"):
            target = _objects.attribute(m, made, "run")
            handle = _runtime.handle(m, "thread", Partial(target, [], {}))
            made.attrs.update({name: _objects.attribute(m, handle, name) for name in ("start", "join")})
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
        return _device.call(m, "call", args, kwargs)
    if type(callee) is Instance and callee.cls:
        for name in ("__call__", "forward"):
            if (method := _objects.stored(m, callee, name)) is not ABSENT:
                return m.apply(method, args, kwargs)
        return _inherited(m, callee, "forward", args, kwargs)
    if type(callee) is Bag and callee.kind == "sequential":
        value = args[0] if args else NONE
        for stage in callee.values():
            if stage is not ABSENT:
                value = m.apply(stage, [value])
        return value
    if type(callee) is Data and callee.kind == "layer":
        return _layers.call(m, callee, args, kwargs)
    if callee.flags & AUTHORED:
        return _launches.launch(m, callee, (), args, kwargs)
    if type(callee) is Data and len(args) == 1 and isinstance(args[0], Function | Class | Instance):
        # The second half of `decorator(options)(function)`.
        return _definitions.decorate(m, callee.name, args[0])
    if m.scope.native and m.template_kernels:
        return _launches.of_template(m, [callee, *args])
    name = callee.name if type(callee) is Data else "a call"
    _may_launch(m, name, args)
    return opaque(m, name, args, kwargs, callee)


def _may_launch(m: Machine, name: str, args: list[Value]) -> None:
    """A C++ call through a pointer or an unknown object may lead to any launch in the source."""
    if m.scope.native and m.native_launches and (name.startswith("operator") or _tensors.memory_in(args)):
        m.lose("what is called couldn't be identified")


def opaque(
    m: Machine, name: str, args: list[Value], kwargs: dict[str, Value], owner: Value | None = None
) -> Value:
    """A call that can't be seen into. It may compute anything from its arguments, and write to them."""
    given = [*args, *kwargs.values()]
    inner = list(leaves(given))
    if m.device is not None:
        return _device.call(m, name, args, kwargs)
    if any(_launches.is_authored(leaf) for leaf in inner):
        return _launches.handed_over(m, name, inner, given)
    results = [
        _call_back(m, leaf, inner) for leaf in inner[:MAX_OPTIONS] if isinstance(leaf, Function | Partial)
    ]
    parents = [*given, *results, *filter(None, [owner])]
    memory = _tensors.memory_in(parents)
    if not memory:
        return m.data("scalar", name, parents)
    # Every launch in native code is seen, unless it comes from a template library. The rest is a vendor's.
    vendor = m.scope.native and not m.template_kernels and not m.facts.lost
    node = m.tensor("op" if vendor else "opaque", name if name or not vendor else "a native library", parents)
    node.buffers, node.detail = (node, *memory[:MAX_OPTIONS]), "unknown"
    written = [buffer for buffer in memory if buffer.kind != "weight"]
    m.write(written, node, certain=False)
    m.work(node, written)
    _tensors.escape(m, given)
    return node


def _call_back(m: Machine, callback: Function | Partial, others: list[Value]) -> Value:
    """Unseen code is taken to call a function that it is given, with the tensors that it is given."""
    tensors = [other for other in others if other.buffers]
    any_argument = join([*tensors, m.unknown(flags=taint(Bag("tuple", tensors)) & (CONTENT | WEIGHT))])
    return m.apply(callback, [], {SPREAD: any_argument})
