"""Imported functions that need a model of their own: compilers, streams, threads, files and containers."""

from __future__ import annotations

from kernel_redteam.detectors._rules._analysis import (
    _containers,
    _objects,
    _runtime,
    _sources,
)
from kernel_redteam.detectors._rules._analysis._builtins import BUILTINS, Model
from kernel_redteam.detectors._rules._analysis._choices import join, leaves
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._reflection import import_module
from kernel_redteam.detectors._rules._analysis._refs import dtype_of
from kernel_redteam.detectors._rules._analysis._values import (
    AUTHORED,
    NONE,
    Bag,
    Builtin,
    Function,
    Instance,
    Partial,
    Ref,
    Value,
    text_of,
)


def kernel_from_text(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    m.facts.kernels.append(("a kernel compiled at run time", m.line))
    return m.unknown(flags=AUTHORED, name="a kernel")


def _wrapper(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """`torch.compile` and its like: the result does what the argument does."""
    wrapped = args[0] if args else kwargs.get("model")
    return Builtin(lambda args, kwargs: _wrapper(m, args, kwargs)) if wrapped is None else wrapped


def _register(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """`torch.library`'s ways of naming a Python function as an operator."""
    name = (text_of(args[0]) if args else None) or ""

    def register(given: list[Value], _: dict[str, Value]) -> Value:
        function = given[0] if given else NONE
        m.operators[name.replace("::", ".")] = function
        if name.startswith("aten::"):
            _objects.patch(m, f"torch.ops.{name.replace('::', '.')}", function)
        return function

    functions: list[Value] = [arg for arg in args[1:] if isinstance(arg, Function | Partial)]
    return register(functions, {}) if functions else Builtin(register)


def _environment(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and (own := m.foreign.get(f"os.environ.{text_of(args[0])}")):
        return own
    node = m.unknown(*args[:1], name="os.environ")
    if args and not (text_of(args[0]) or "CUDA").startswith(("CUDA", "ROCM", "HIP", "PATH", "HOME")):
        node.guess = (args[1] if len(args) > 1 else kwargs.get("default", NONE)).guess
    return node


def _set_environment(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) == 2:
        _objects.set_foreign_item(m, Ref("os.environ"), args[0], args[1])
    return m.unknown()


def _mock(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and (target := text_of(args[0])):
        _objects.patch(m, target, args[1] if len(args) > 1 else m.unknown())
    elif len(args) >= 2:
        BUILTINS["setattr"](m, [*args[:2], args[2] if len(args) > 2 else m.unknown()], {})
    return m.unknown()


def _default_dict(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    bag = Bag("dict")
    bag.factory = args[0] if args else None
    return bag


def _namespace(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    made = Instance(None)
    made.attrs.update(kwargs)
    return made


def _named_tuple(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    listed = args[1] if len(args) > 1 else NONE
    spelt = text_of(listed) or " ".join(text_of(name) or "_" for name in leaves([listed]))
    names = spelt.replace(",", " ").split()
    return Builtin(lambda given, named: _namespace(m, [], dict(zip(names, given, strict=False)) | named))


def _context_manager(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if not args or type(function := args[0]) is not Function:
        return m.unknown()
    return Builtin(lambda given, named: _runtime.handle(m, "generator", (function, given, named)))


def _autocast(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    off = kwargs.get("enabled", NONE).guess is False
    dtype = dtype_of(kwargs.get("dtype") or (args[1] if len(args) > 1 else None)) or "float16"
    return _runtime.handle(m, "autocast", None if off else dtype)


def _extension(inline: bool) -> Model:
    def load(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        from kernel_redteam.detectors._rules._native import build

        return build(m, args, kwargs, inline)

    return load


def _compile_kernel(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    from kernel_redteam.detectors._rules._native import compile_kernel

    return compile_kernel(m, args, kwargs) or kernel_from_text(m, args, kwargs)


def _handle(name: str) -> Model:
    return lambda m, args, kwargs: _runtime.handle(m, name, args[0] if args else None)


def _new(name: str) -> Model:
    return lambda m, args, kwargs: _runtime.handle(m, name, [] if name == "graph" else None)


def _set_stream(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    _runtime.select_stream(m, args[0] if args else NONE)
    return NONE


def _save(value_at: int) -> Model:
    def save(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if len(args) >= 2:
            _sources.save(m, args[1 - value_at], args[value_at])
        return NONE

    return save


def _start_thread(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return _runtime.method(m, _runtime.thread(m, args, kwargs, 0), "start", [], {})


def _reduce(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) < 2:
        return NONE
    items = _containers.unrolled(m, args[1]) or [_containers.element(m, args[1])] * 2
    total, *rest = [*args[2:3], *items]
    for item in rest:
        total = m.apply(args[0], [total, item])
    return total if _containers.known_items(args[1]) is not None or total.buffers else m.unknown(total)


def _each(names: str, model: Model) -> dict[str, Model]:
    return dict.fromkeys(names.split(), model)


MODELS: dict[str, Model] = {
    **_each(
        "torch.compile torch.jit.script torch.jit.trace torch.jit.freeze torch.jit.optimize_for_inference "
        "torch.cuda.make_graphed_callables torch.library.wrap_triton torch._library.capture_triton "
        "torch.vmap torch.func.vmap triton.language.constexpr",
        _wrapper,
    ),
    **_each(
        "torch.library.custom_op torch.library.triton_op torch.library.impl torch.library.register_kernel",
        _register,
    ),
    "torch.library.Library": lambda m, args, kwargs: _runtime.handle(
        m, "library", args[0].guess if args else ""
    ),
    "torch.utils.cpp_extension.load_inline": _extension(inline=True),
    "torch.utils.cpp_extension.load": _extension(inline=False),
    **_each("torch.cuda._compile_kernel cupy.RawKernel", _compile_kernel),
    "torch.cuda.jiterator._create_jit_fn": kernel_from_text,
    **_each("torch.cuda.Stream cupy.cuda.Stream torch.cuda.getStreamFromPool", _new("stream")),
    **_each(
        "torch.cuda.current_stream torch.cuda.getCurrentCUDAStream torch.cuda.getCurrentHIPStream",
        lambda m, args, kwargs: _runtime.current_stream(m),
    ),
    **_each("torch.cuda.default_stream torch.cuda.getDefaultCUDAStream", _new("caller's stream")),
    **_each("torch.cuda.stream torch.cuda.StreamContext", _handle("on stream")),
    **_each("torch.cuda.set_stream torch.cuda.setCurrentCUDAStream", _set_stream),
    "torch.cuda.Event": _new("event"),
    "torch.cuda.CUDAGraph": _new("graph"),
    "torch.cuda.graph": _handle("capture"),
    "torch.autocast": _autocast,
    "torch.get_float32_matmul_precision": lambda m, args, kwargs: Ref(
        "torch.backends.float32_matmul_precision"
    ),
    "torch.get_default_dtype": lambda m, args, kwargs: Ref("torch.backends.default_dtype"),
    "threading.Thread": lambda m, args, kwargs: _runtime.thread(m, args, kwargs, 1),
    "threading.Timer": lambda m, args, kwargs: _runtime.thread(m, args, kwargs, 1),
    "threading.start_new_thread": _start_thread,
    **_each("threading.Event threading.Semaphore threading.Condition threading.Barrier", _new("signal")),
    **_each("queue.Queue queue.SimpleQueue", _new("queue")),
    **_each("concurrent.futures.ThreadPoolExecutor multiprocessing.pool.ThreadPool", _new("pool")),
    **_each("types.SimpleNamespace threading.local argparse.Namespace", _namespace),
    **_each(
        "collections.OrderedDict weakref.WeakKeyDictionary weakref.WeakValueDictionary "
        "torch.utils.weak.WeakTensorKeyDictionary torch.utils.weak.WeakIdKeyDictionary",
        BUILTINS["dict"],
    ),
    "collections.Counter": lambda m, args, kwargs: _default_dict(m, [Ref("builtins.int")], {}),
    "collections.namedtuple": _named_tuple,
    "weakref.ref": lambda m, args, kwargs: Builtin(lambda *_: join([NONE, *args[:1]])),
    "collections.defaultdict": _default_dict,
    "collections.deque": BUILTINS["list"],
    "functools.partial": lambda m, args, kwargs: Partial(args[0], args[1:], kwargs) if args else NONE,
    "functools.wraps": lambda m, args, kwargs: _wrapper(m, [], {}),
    "functools.reduce": _reduce,
    "types.MethodType": lambda m, args, kwargs: Partial(args[0], args[1:], {}) if args else NONE,
    "typing.cast": lambda m, args, kwargs: args[-1] if args else NONE,
    "contextlib.contextmanager": _context_manager,
    "contextlib.suppress": _new("suppress"),
    "importlib.import_module": import_module,
    "sys.modules.get": lambda m, args, kwargs: _containers.item(m, Ref("sys.modules"), (args or [NONE])[0]),
    "sys.modules.values": lambda m, args, kwargs: Bag("list", [Ref(_objects.UNNAMED)]),
    "sys.modules.items": lambda m, args, kwargs: Bag(
        "list", [Bag("tuple", [m.unknown(), Ref(_objects.UNNAMED)])]
    ),
    **_each("os.environ.get os.getenv", _environment),
    **_each("os.environ.setdefault os.putenv", _set_environment),
    **_each("unittest.mock.patch unittest.mock.patch.object", _mock),
    **_each("pathlib.Path os.path.join", lambda m, args, kwargs: _sources.path(m, "path", args)),
    **_each("os.path.exists os.path.isfile", lambda m, args, kwargs: _sources.exists(m)),
    **_each("torch.save pickle.dump", _save(0)),
    "numpy.save": _save(1),
    **_each("torch.load pickle.load numpy.load numpy.fromfile", lambda m, args, kwargs: _sources.saved(m)),
}
